//! The file of a node's users, which `millrace user` edits.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use millrace_schema::check_name;
use millrace_storage::Place;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::password::PasswordHash;
use super::{Rights, WHOLE_NODE, secret};

const FORMAT_VERSION: u32 = 1;
const PASSWORD_SIZE_MAX: usize = 1024;

/// Users, each with the hash of a password and with rights. Every call blocks.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UsersFile {
    format: u32,
    pub(super) users: BTreeMap<String, User>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct User {
    pub password: PasswordHash,
    pub rights: Rights,
}

impl UsersFile {
    /// Fails if other users of the machine can read it.
    pub fn read(path: &Path) -> io::Result<Self> {
        // The parser's own message could quote a password that was written there by mistake.
        let cause = match serde_json::from_str(&secret::read(path)?) {
            Ok(file @ Self { format: FORMAT_VERSION, .. }) => return Ok(file),
            Ok(_) => "it is of a later format".into(),
            Err(error) => format!("line {} is not as `millrace user` writes it", error.line()),
        };
        Err(Place::local(path).name_in(cause))
    }

    /// Changes the file in one durable step, or creates it for the owner of its folder.
    pub fn edit(
        path: &Path,
        change: impl FnOnce(&mut Self) -> Result<(), String>,
    ) -> io::Result<()> {
        let path = &path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let parent = Place::local(path).parent();
        let folder = File::open(parent.path()).map_err(|error| parent.name_in(error))?;
        folder.lock()?;
        let (mut users, owner) = match path.metadata() {
            Ok(found) => (Self::read(path)?, found),
            Err(_) => (Self { format: FORMAT_VERSION, users: BTreeMap::new() }, folder.metadata()?),
        };
        change(&mut users).map_err(io::Error::other)?;
        let mut draft = NamedTempFile::new_in(parent.path())?;
        // Root may be editing it for the node's user. Others can only keep it.
        let _ = fchown(&draft, Some(owner.uid()), None);
        writeln!(draft, "{}", serde_json::to_string_pretty(&users)?)?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        folder.sync_all()
    }

    /// By name.
    pub fn users(&self) -> impl Iterator<Item = (&str, &Rights)> {
        self.users.iter().map(|(name, user)| (name.as_str(), &user.rights))
    }

    /// Fails if there is a user of that name.
    pub fn add(&mut self, name: &str, password: &str, rights: Rights) -> Result<(), String> {
        check_name(name)?;
        if self.users.contains_key(name) {
            return Err(format!("the user {name} already exists"));
        }
        self.users
            .insert(name.into(), User { password: hash(password)?, rights: checked(rights)? });
        Ok(())
    }

    /// Replaces a user's password.
    pub fn set_password(&mut self, name: &str, password: &str) -> Result<(), String> {
        self.user(name)?.password = hash(password)?;
        Ok(())
    }

    /// Replaces all of a user's rights.
    pub fn set_rights(&mut self, name: &str, rights: Rights) -> Result<(), String> {
        self.user(name)?.rights = checked(rights)?;
        Ok(())
    }

    /// Fails if there is no such user.
    pub fn remove(&mut self, name: &str) -> Result<(), String> {
        self.user(name).map(drop).map(|()| drop(self.users.remove(name)))
    }

    fn user(&mut self, name: &str) -> Result<&mut User, String> {
        self.users.get_mut(name).ok_or_else(|| format!("there is no user {name}"))
    }
}

fn hash(password: &str) -> Result<PasswordHash, String> {
    match password.len() {
        1..=PASSWORD_SIZE_MAX => Ok(PasswordHash::of(password.as_bytes())),
        _ => Err(format!("a password has 1 to {PASSWORD_SIZE_MAX} bytes")),
    }
}

fn checked(rights: Rights) -> Result<Rights, String> {
    let mut databases = rights.write.iter().chain(&rights.admin).filter(|name| *name != WHOLE_NODE);
    databases.try_for_each(|name| check_name(name)).map(|()| rights)
}
