//! Keys, and where the row of each is.

mod index;

use std::sync::LazyLock;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{ArrowError, DataType};
use millrace_core::Slot;
use millrace_schema::TableSpec;
use siphasher::sip128::SipHasher13;
use uuid::Uuid;

pub use self::index::BYTES_PER_KEY;
pub(crate) use self::index::{Bucket, KeyIndex};

/// No hash is stored, so the secret can be new in each run. Nobody can then choose keys that collide.
static HASHER: LazyLock<SipHasher13> =
    LazyLock::new(|| SipHasher13::new_with_key(Uuid::new_v4().as_bytes()));

/// Stands for a key. The index keeps 106 of its bits: among a billion keys, the chance that any two
/// share those is below one in 10¹⁴.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KeyHash(u128);

impl KeyHash {
    pub fn slot(self) -> usize {
        Slot::from_low_bits((self.0 >> 96) as u64).index()
    }
}

/// Each row as bytes that compare as its values do, with NULL first.
pub(crate) fn comparable_rows(columns: &[ArrayRef]) -> Result<Rows, ArrowError> {
    // A key must have the same bytes in whichever layout it comes.
    let plain = |array: &ArrayRef| match array.data_type() {
        DataType::Utf8View => arrow_cast::cast(array, &DataType::Utf8),
        _ => Ok(array.clone()),
    };
    let columns = columns.iter().map(plain).collect::<Result<Vec<_>, _>>()?;
    let fields = columns.iter().map(|array| SortField::new(array.data_type().clone()));
    RowConverter::new(fields.collect())?.convert_columns(&columns)
}

/// Of a batch that has the key's columns.
pub(crate) fn keys_of(table: &TableSpec, batch: &RecordBatch) -> Result<Rows, ArrowError> {
    comparable_rows(
        &table.key_columns().map(|column| batch[&column.name].clone()).collect::<Vec<_>>(),
    )
}

pub(crate) fn hashes_of(
    table: &TableSpec,
    batch: &RecordBatch,
) -> Result<Vec<KeyHash>, ArrowError> {
    keys_of(table, batch).map(hashes)
}

/// For a table in which a row is known only by all that it holds.
pub(crate) fn hashes_of_whole_rows(batch: &RecordBatch) -> Result<Vec<KeyHash>, ArrowError> {
    comparable_rows(batch.columns()).map(hashes)
}

fn hashes(rows: Rows) -> Vec<KeyHash> {
    let hasher = *HASHER;
    rows.iter().map(|row| KeyHash(hasher.hash(row.data()).as_u128())).collect()
}
