//! A slow hash of a password, to store, and a quick one, to recognize it by once it has passed.

use std::num::NonZeroU32;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use ring::rand::SystemRandom;
use ring::{digest, hmac};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const SCHEME: &str = "pbkdf2-sha256";
/// As OWASP advises.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(600_000).unwrap();

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) struct PasswordHash {
    iterations: NonZeroU32,
    salt: Vec<u8>,
    hash: [u8; digest::SHA256_OUTPUT_LEN],
}

impl PasswordHash {
    /// No password has it.
    pub fn of_nothing() -> Self {
        Self { iterations: ITERATIONS, salt: Uuid::new_v4().into(), hash: Default::default() }
    }

    pub fn of(password: &[u8]) -> Self {
        let mut new = Self::of_nothing();
        pbkdf2::derive(PBKDF2_HMAC_SHA256, new.iterations, &new.salt, password, &mut new.hash);
        new
    }

    pub fn is_of(&self, password: &[u8]) -> bool {
        pbkdf2::verify(PBKDF2_HMAC_SHA256, self.iterations, &self.salt, password, &self.hash)
            .is_ok()
    }
}

impl From<PasswordHash> for String {
    fn from(PasswordHash { iterations, salt, hash }: PasswordHash) -> Self {
        let [salt, hash] = [&salt[..], &hash].map(|bytes| BASE64_STANDARD.encode(bytes));
        format!("{SCHEME}${iterations}${salt}${hash}")
    }
}

impl TryFrom<String> for PasswordHash {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let [SCHEME, iterations, salt, hash] = text.split('$').collect::<Vec<_>>()[..] else {
                return None;
            };
            let [salt, hash] = [salt, hash].map(|text| BASE64_STANDARD.decode(text).ok());
            Some(Self {
                iterations: iterations.parse().ok()?,
                salt: salt?,
                hash: hash?.try_into().ok()?,
            })
        };
        parse().ok_or("it is no hash")
    }
}

/// It never leaves this process.
static KEY: LazyLock<hmac::Key> = LazyLock::new(|| {
    hmac::Key::generate(hmac::HMAC_SHA256, &SystemRandom::new())
        .expect("the kernel has random numbers")
});

pub(super) struct Proof(hmac::Tag);

impl Proof {
    pub fn of(secret: &[u8]) -> Self {
        Self(hmac::sign(&KEY, secret))
    }

    /// Its time does not tell how near a guess is.
    pub fn is_of(&self, guess: &[u8]) -> bool {
        hmac::verify(&KEY, guess, self.0.as_ref()).is_ok()
    }
}
