//! Rows in the form that they are sent in.

mod arrow;
mod finite;
mod json;

use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use millrace_protocol::{Format, PAYLOAD_SIZE_MAX, Sum, TEXT_SIZE_MAX};
use serde::Serialize;

use crate::Error;

/// More than this is divided among frames. It leaves room for the longest row.
const PAYLOAD_SIZE_TARGET: usize = PAYLOAD_SIZE_MAX / 2;

/// The rows of one write, of any size. They are matched to a table's columns by name.
/// Clones share their bytes.
#[derive(Clone, Debug)]
pub struct Rows {
    earlier: Vec<Payload>,
    last: Payload,
}

#[derive(Clone, Debug)]
pub(crate) struct Payload {
    pub format: Format,
    pub bytes: Bytes,
    pub sum: Sum,
    pub partial_columns: Option<Arc<str>>,
    pub merge_condition: Option<Arc<str>>,
}

impl Payload {
    fn new(format: Format, bytes: Bytes) -> Result<Self, Error> {
        if bytes.len() > PAYLOAD_SIZE_MAX {
            let limit = PAYLOAD_SIZE_MAX >> 20;
            return Err(Error::Invalid(format!(
                "what cannot be divided is larger than {limit} MiB"
            )));
        }
        Ok(Self { format, sum: Sum::of(&bytes), bytes, ..Self::none() })
    }

    pub fn text(text: &str) -> Result<Self, Error> {
        Self::new(Format::Json, Bytes::copy_from_slice(text.as_bytes()))
    }

    pub fn none() -> Self {
        let (bytes, partial_columns, merge_condition) = Default::default();
        Self { format: Format::Json, bytes, sum: Sum::of(&[]), partial_columns, merge_condition }
    }
}

impl Rows {
    /// One row: a struct or a map. See [`Self::serialize`].
    pub fn one(row: &impl Serialize) -> Result<Self, Error> {
        Self::serialize([row])
    }

    /// Structs or maps, which the node reads by its rules for JSON. JSON has no NaN or infinity,
    /// so those are refused here; Arrow carries them.
    pub fn serialize<T: Serialize>(rows: impl IntoIterator<Item = T>) -> Result<Self, Error> {
        let (mut earlier, mut lines) = (Vec::new(), Vec::with_capacity(256));
        for row in rows {
            if lines.len() >= PAYLOAD_SIZE_TARGET {
                earlier.push(Payload::new(Format::Json, std::mem::take(&mut lines).into())?);
            }
            json::write_line(&row, &mut lines)?;
        }
        Ok(Self { earlier, last: Payload::new(Format::Json, lines.into())? })
    }

    /// JSON objects that are text already, one after another, up to 64 MiB.
    pub fn json_lines(text: impl Into<Bytes>) -> Result<Self, Error> {
        Ok(Self { earlier: Vec::new(), last: Payload::new(Format::Json, text.into())? })
    }

    /// An Arrow batch. The node copies no column that has the type of its table's column.
    pub fn arrow(batch: &RecordBatch) -> Result<Self, Error> {
        let streams = arrow::streams(batch).map_err(Error::invalid)?.into_iter();
        let mut earlier: Vec<_> = streams
            .map(|stream| Payload::new(Format::Arrow, stream.into()))
            .collect::<Result<_, _>>()?;
        Ok(Self { last: earlier.pop().expect("a batch makes at least one stream"), earlier })
    }

    /// Makes them a partial update of a keyed table: a stored row keeps its values in all but these
    /// columns, which include the key. Without any, it goes by the columns of an Arrow batch.
    pub fn updating(mut self, columns: &[&str]) -> Result<Self, Error> {
        let quoted: Vec<_> =
            columns.iter().map(|name| format!("`{}`", name.replace('`', "``"))).collect();
        let list = Arc::<str>::from(quoted.join(","));
        if list.len() > TEXT_SIZE_MAX {
            return Err(Error::Invalid(format!(
                "the columns' names take over {TEXT_SIZE_MAX} bytes; send Arrow, and name none"
            )));
        }
        self.payloads_mut().for_each(|payload| payload.partial_columns = Some(list.clone()));
        Ok(self)
    }

    /// Lets each replace a stored row only if it has at least that row's value in this column.
    pub fn merge_condition(mut self, column: &str) -> Self {
        self.payloads_mut().for_each(|payload| payload.merge_condition = Some(column.into()));
        self
    }

    fn payloads_mut(&mut self) -> impl Iterator<Item = &mut Payload> {
        self.earlier.iter_mut().chain([&mut self.last])
    }

    pub(crate) fn into_one_payload(self) -> Result<Payload, Self> {
        if self.earlier.is_empty() { Ok(self.last) } else { Err(self) }
    }

    pub(crate) fn into_payloads(self) -> impl Iterator<Item = Payload> {
        self.earlier.into_iter().chain([self.last])
    }
}
