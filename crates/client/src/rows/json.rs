//! `serde` rows as JSON Lines.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

use super::finite::Finite;
use crate::Error;

struct RowFormatter<'a> {
    has_null: &'a mut bool,
}

impl Formatter for RowFormatter<'_> {
    fn write_null<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        *self.has_null = true;
        out.write_all(b"null")
    }

    /// As a binary column takes it.
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, bytes: &[u8]) -> io::Result<()> {
        out.write_all(b"\"")?;
        bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
        out.write_all(b"\"")
    }
}

pub(super) fn write_line(row: &impl Serialize, out: &mut Vec<u8>) -> Result<(), Error> {
    let (start, mut has_null) = (out.len(), false);
    let formatter = RowFormatter { has_null: &mut has_null };
    row.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, formatter))
        .map_err(Error::invalid)?;
    if out.get(start) != Some(&b'{') {
        return Err(Error::invalid("a row must serialize as a struct or a map"));
    }
    // serde_json writes NaN and infinity as null, without a word.
    if has_null {
        row.serialize(Finite).map_err(Error::invalid)?;
    }
    out.push(b'\n');
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[derive(Serialize)]
    struct Row<T> {
        absent: Option<u8>,
        value: T,
    }

    fn line(value: impl Serialize) -> Result<String, Error> {
        let mut out = Vec::new();
        write_line(&Row { absent: None, value }, &mut out).map(|()| String::from_utf8(out).unwrap())
    }

    #[test]
    fn no_value_is_changed_on_the_way() {
        assert_eq!(line(0.5).unwrap(), "{\"absent\":null,\"value\":0.5}\n");
        assert!(line(u128::MAX).unwrap().contains(&u128::MAX.to_string()));
        assert!(line(c"\x01z").unwrap().contains("\"017a\""));
        let nested = BTreeMap::from([("key", vec![Some((1, f32::INFINITY))])]);
        for refused in [line(f64::NAN), line(nested), line(Ok::<_, ()>(f64::NEG_INFINITY))] {
            assert!(refused.unwrap_err().to_string().contains("as Arrow"));
        }
        assert!(write_line(&(1, 2), &mut Vec::new()).is_err());
    }
}
