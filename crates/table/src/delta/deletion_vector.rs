//! Deletion vectors: the masked rows of a data file, in the log itself or in a file beside it.

use std::io;

use millrace_machine::machine;
use roaring::{RoaringBitmap, RoaringTreemap};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::actions::local_path;
use crate::{DataFile, TableError, TableFolder};

const MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
const FILE_FORMAT: u8 = 1;
/// A vector up to this size goes in the commit, which spares a file and two syncs.
const INLINE_SIZE_MAX: usize = 512;
/// The protocol fixes the names of the files, so ours are told by the start of their UUIDs.
const OWN_UUID_START: u32 = u32::from_be_bytes(*b"mill");
const ENCODED_UUID_LENGTH: usize = 20;

pub(super) fn is_own_file_name(name: &str) -> bool {
    name.starts_with(&format!("deletion_vector_{OWN_UUID_START:08x}-"))
}

fn file_name(uuid: Uuid) -> String {
    format!("deletion_vector_{uuid}.bin")
}

/// Where a vector is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DeletionVector {
    storage_type: String,
    path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u32>,
    size_in_bytes: u32,
    cardinality: u64,
}

impl DeletionVector {
    /// `None` if it is in the log.
    pub fn file(&self) -> Option<String> {
        let text = &self.path_or_inline_dv;
        match self.storage_type.as_str() {
            "p" => Some(local_path(text)),
            "u" => {
                let (prefix, uuid) =
                    text.split_at_checked(text.len().checked_sub(ENCODED_UUID_LENGTH)?)?;
                let name = file_name(Uuid::from_slice(&z85::decode(uuid).ok()?).ok()?);
                Some(if prefix.is_empty() { name } else { format!("{prefix}/{name}") })
            }
            _ => None,
        }
    }

    pub fn read(&self, folder: &TableFolder) -> Result<RoaringBitmap, TableError> {
        let size = self.size_in_bytes as usize;
        let Some(name) = self.file() else {
            let bytes = z85::decode(&self.path_or_inline_dv).unwrap_or_default();
            return folder.at("", |_| parse(bytes.get(..size).unwrap_or_default()));
        };
        folder.at(name, |place| {
            // Its size comes before it, and its checksum after.
            let (start, mut stored) = (u64::from(self.offset.unwrap_or(1)) + 4, Vec::new());
            place.read_range(start..start + size as u64 + 4, &mut stored)?;
            let (bytes, sum) = stored.split_at(size);
            parse(if sum == crc32fast::hash(bytes).to_be_bytes() { bytes } else { &[] })
        })
    }
}

fn parse(bytes: &[u8]) -> io::Result<RoaringBitmap> {
    let damaged = || io::Error::other("a deletion vector is damaged");
    let rows = RoaringTreemap::deserialize_from(bytes.strip_prefix(&MAGIC).ok_or_else(damaged)?)?;
    let mut filled = rows.bitmaps().filter(|(_, low)| !low.is_empty());
    match (filled.next(), filled.next()) {
        (None, _) => Ok(RoaringBitmap::new()),
        (Some((0, low)), None) => Ok(low.clone()),
        _ => Err(damaged()),
    }
}

/// The new vectors of one commit. The large ones share a file.
pub(super) struct VectorWriter {
    uuid: Uuid,
    bytes: Vec<u8>,
}

impl VectorWriter {
    pub fn new() -> Self {
        let random = machine().new_id();
        let (_, second, third, rest) = random.as_fields();
        Self {
            uuid: Uuid::from_fields(OWN_UUID_START, second, third, rest),
            bytes: vec![FILE_FORMAT],
        }
    }

    pub fn push(&mut self, mask: &RoaringBitmap) -> DeletionVector {
        // A 64-bit bitmap that has one 32-bit bitmap, whose high bits are 0.
        let mut bytes = [&MAGIC[..], &1_u64.to_le_bytes(), &0_u32.to_le_bytes()].concat();
        mask.serialize_into(&mut bytes).expect("a vector takes any bytes");
        let (size_in_bytes, cardinality) = (bytes.len() as u32, mask.len());
        let (storage_type, path_or_inline_dv, offset) = if bytes.len() <= INLINE_SIZE_MAX {
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            ("i", z85::encode(bytes), None)
        } else {
            let (offset, sum) = (self.bytes.len() as u32, crc32fast::hash(&bytes));
            for piece in [&size_in_bytes.to_be_bytes()[..], &bytes, &sum.to_be_bytes()] {
                self.bytes.extend_from_slice(piece);
            }
            ("u", z85::encode(self.uuid), Some(offset))
        };
        let storage_type = storage_type.into();
        DeletionVector { storage_type, path_or_inline_dv, offset, size_in_bytes, cardinality }
    }

    /// The sealed file, if one is needed.
    pub fn finish(self, folder: &TableFolder) -> Result<Option<DataFile>, TableError> {
        if self.bytes == [FILE_FORMAT] {
            return Ok(None);
        }
        let mut file = DataFile::create_named(folder, file_name(self.uuid))?;
        file.append(&[self.bytes])?;
        file.seal().map(|()| Some(file))
    }
}
