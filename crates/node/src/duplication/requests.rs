//! What the bytes of each operation mean. `docs/native-protocol.md` specifies them.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use millrace_core::{Origin, TableId};
use millrace_protocol::PAYLOAD_SIZE_MAX;
use millrace_schema::Table;
use millrace_table::{Manifest, Part, Received};
use serde::{Deserialize, Serialize};

use super::Mutation;
use crate::packed::{pack, unpack};

const PIECE: u8 = 0;
const LETTER: u8 = 1;

const PIECE_SIZE: u64 = 1 << 20;
const PIECE_HEADER_SIZE: usize = 32;

pub(super) enum Request<'a> {
    Piece(Piece<'a>),
    Letter(Box<Letter>),
}

/// Some bytes of a shipment's part, to be staged.
pub(super) struct Piece<'a> {
    pub origin: Origin,
    pub key: u64,
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// Has the target follow the source's definition, and commit a shipment if there is one.
#[derive(Serialize, Deserialize)]
pub(crate) struct Letter {
    pub table: Table,
    pub manifest: Option<Manifest>,
    /// Staged parts that no shipment will name.
    pub obsolete: Vec<u64>,
}

/// The answer to a letter.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub received: Option<Received>,
    /// The size of each part that has been staged, wholly or not.
    pub staged: BTreeMap<u64, u64>,
}

impl<'a> Request<'a> {
    pub fn decode(operation: u8, cluster_id: u16, mut payload: &'a [u8]) -> io::Result<Self> {
        match operation {
            PIECE if payload.len() >= PIECE_HEADER_SIZE => {
                let origin = Origin::new(cluster_id, TableId::from_u128(payload.get_u128()));
                Ok(Self::Piece(Piece {
                    origin,
                    key: payload.get_u64_le(),
                    offset: payload.get_u64_le(),
                    bytes: payload,
                }))
            }
            LETTER => unpack(payload, PAYLOAD_SIZE_MAX).map(Self::Letter),
            _ => Err(io::Error::other(format!(
                "this build knows no operation {operation} of that size"
            ))),
        }
    }
}

impl Letter {
    pub fn new(table: &Table) -> Self {
        Self { table: table.clone(), manifest: None, obsolete: Vec::new() }
    }

    pub fn into_mutation(self) -> Mutation {
        let payload = move || Ok(pack(&self)?);
        Mutation {
            key_hash: 0,
            operation: LETTER,
            payload: Box::new(payload),
            is_confirmed: Arc::default(),
        }
    }
}

/// Where to go on with a part of which the target has `staged` bytes. A crash may have left its last
/// piece unsynced.
pub(crate) fn resumption(part: &Part, staged: u64) -> u64 {
    staged.min(part.size).saturating_sub(1) / PIECE_SIZE * PIECE_SIZE
}

/// They have one key, and so stay in order.
pub(crate) fn pieces(table: TableId, part: Part, start: u64) -> impl Iterator<Item = Mutation> {
    (start..part.size).step_by(PIECE_SIZE as usize).map(move |offset| {
        let (part, key_hash) = (part.clone(), part.key_hash);
        let payload = move || {
            let mut bytes = Vec::new();
            bytes.put_u128(table.0.as_u128());
            [part.key, offset].into_iter().for_each(|number| bytes.put_u64_le(number));
            part.read(offset..part.size.min(offset + PIECE_SIZE), &mut bytes)?;
            Ok(bytes)
        };
        Mutation {
            key_hash,
            operation: PIECE,
            payload: Box::new(payload),
            is_confirmed: Arc::default(),
        }
    })
}
