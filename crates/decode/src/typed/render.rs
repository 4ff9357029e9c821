//! Values as text, in the spellings that the decoders read back.

use std::io::Write;

use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType};

use super::cells::{Cells, Kind};

const FORMAT: FormatOptions<'static> =
    FormatOptions::new().with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"));

fn quote(text: &[u8], out: &mut Vec<u8>) {
    serde_json::to_writer(out, &String::from_utf8_lossy(text)).expect("a vector takes any string");
}

impl Cells {
    /// Appends one row of several columns as a JSON object.
    pub fn write_json_object<'a>(
        members: impl Iterator<Item = (&'a str, &'a Self)>,
        row: usize,
        out: &mut Vec<u8>,
    ) {
        out.push(b'{');
        for (index, (name, cells)) in members.enumerate() {
            out.extend((index > 0).then_some(b','));
            quote(name.as_bytes(), out);
            out.push(b':');
            cells.write_json(row, out);
        }
        out.push(b'}');
    }

    /// A value as a CSV field would have it; `None` for NULL.
    pub fn text(&self, row: usize) -> Option<String> {
        let mut text = Vec::new();
        match self.write(row, false, &mut text) {
            Ok(is_present) => is_present.then(|| String::from_utf8_lossy(&text).into_owned()),
            Err(error) => Some(error.to_string()),
        }
    }

    /// Appends a value as JSON. One that cannot be written is replaced by the reason.
    fn write_json(&self, row: usize, out: &mut Vec<u8>) {
        let start = out.len();
        if let Err(error) = self.write_member(row, out) {
            out.truncate(start);
            quote(error.to_string().as_bytes(), out);
        }
    }

    fn write_member(&self, row: usize, out: &mut Vec<u8>) -> Result<(), ArrowError> {
        if !self.write(row, true, out)? {
            out.extend_from_slice(b"null");
        }
        Ok(())
    }

    /// Appends a value, as JSON or bare. Returns false, and appends nothing, for NULL.
    pub(super) fn write(
        &self,
        row: usize,
        as_json: bool,
        out: &mut Vec<u8>,
    ) -> Result<bool, ArrowError> {
        if self.is_null(row) {
            return Ok(false);
        }
        let mut string = |text: &[u8], needs_quotes: bool| match as_json && needs_quotes {
            true => quote(text, out),
            false => out.extend_from_slice(text),
        };
        match &self.kind {
            Kind::Scalar(array) if array.data_type().is_null() => return Ok(false),
            Kind::Scalar(array) => {
                let text = ArrayFormatter::try_new(array, &FORMAT)?.value(row).try_to_string()?;
                let is_number = array.data_type().is_numeric()
                    && text.ends_with(|last: char| last.is_ascii_digit());
                string(text.as_bytes(), !is_number && *array.data_type() != DataType::Boolean);
            }
            Kind::Text(strings) => string(strings.value(row), true),
            Kind::Json(strings) => string(strings.value(row), false),
            Kind::Binary(strings) => {
                let mut hex = Vec::new();
                strings.value(row).iter().try_for_each(|byte| write!(hex, "{byte:02x}"))?;
                string(&hex, true);
            }
            Kind::List { offsets, children } => {
                let (keys, values) = children.split_at(children.len() - 1);
                let [open, close] = if keys.is_empty() { *b"[]" } else { *b"{}" };
                out.push(open);
                for item in offsets[row]..offsets[row + 1] {
                    out.extend((item > offsets[row]).then_some(b','));
                    if let [keys] = keys {
                        quote(keys.text(item).unwrap_or_default().as_bytes(), out);
                        out.push(b':');
                    }
                    values[0].write_member(item, out)?;
                }
                out.push(close);
            }
            Kind::Struct(fields) => Self::write_json_object(
                fields.iter().map(|(name, cells)| (name.as_str(), cells)),
                row,
                out,
            ),
        }
        Ok(true)
    }
}
