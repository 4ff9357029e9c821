//! Works out, from the start of a file, what format it is in and where its rows begin.

use std::collections::{HashMap, HashSet};

use anyhow::bail;
use clap::ValueEnum;
use millrace_decode::header_key;

/// Enough for a title, and for rows that show the separator.
pub const SAMPLE_SIZE: usize = 1 << 20;
const SAMPLE_RECORDS: usize = 100;
/// In order of preference.
const SEPARATORS: [u8; 4] = *b",\t;|";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// With a header; the separator is worked out
    Csv,
    /// CSV with tabs
    Tsv,
    /// JSON Lines, an array or one object
    Json,
    Parquet,
    /// The IPC stream format
    Arrow,
}

impl Format {
    pub fn of_bytes(start: &[u8]) -> Option<Self> {
        match start {
            [b'P', b'A', b'R', b'1', 0x15 | 0x19, ..] => Some(Self::Parquet),
            [0xff, 0xff, 0xff, 0xff, ..] | [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] => {
                Some(Self::Arrow)
            }
            _ => None,
        }
    }

    pub fn of_text(name: &str, start: &[u8]) -> Self {
        let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
        let has_extension =
            |wanted: &[&str]| name.split('.').skip(1).any(|part| wanted.contains(&part));
        let mut significant = start.iter().filter(|byte| !byte.is_ascii_whitespace());
        match (significant.next(), significant.next()) {
            (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']')) => Self::Json,
            _ if has_extension(&["json", "jsonl", "ndjson"]) => Self::Json,
            _ => Self::Csv,
        }
    }
}

/// How a delimited file is laid out.
pub struct Dialect {
    pub separator: u8,
    /// Where the header starts. Titles and notes come before it.
    pub header_offset: usize,
    pub lines_above: usize,
    /// Each separator has a space after it.
    pub is_spaced: bool,
    pub names: Vec<String>,
}

struct Record {
    offset: usize,
    fields: Vec<String>,
}

impl Record {
    fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.fields
            .iter()
            .map(|field| field.trim())
            .enumerate()
            .filter(|(_, field)| !field.is_empty())
    }
}

fn records(sample: &[u8], separator: u8) -> Vec<Record> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(sample);
    let records = reader.byte_records().map_while(Result::ok).map(|record| {
        // A record's position includes the empty lines before it.
        let start = record.position().map_or(0, |position| position.byte() as usize);
        let offset =
            start + sample[start..].iter().take_while(|byte| b"\r\n".contains(byte)).count();
        Record {
            offset,
            fields: record
                .iter()
                .map(|field| String::from_utf8_lossy(field).into_owned())
                .collect(),
        }
    });
    records.filter(|record| record.filled().next().is_some()).take(SAMPLE_RECORDS).collect()
}

/// The header is the first record that names the most columns. Returns their number and its index.
fn header_by_names(records: &[Record], columns: &HashSet<String>) -> Option<(usize, usize)> {
    let named = |record: &Record| {
        let keys = record.filled().map(|(_, name)| header_key(name.trim_matches('"')));
        keys.filter(|key| columns.contains(key)).collect::<HashSet<_>>().len()
    };
    let most = records.iter().map(named).max().filter(|&most| most > 0)?;
    Some((most, records.iter().position(|record| named(record) == most)?))
}

/// The header is the first record of the usual width that fills most columns. Returns how many
/// records have that width, and its index.
fn header_by_shape(records: &[Record]) -> Option<(usize, usize)> {
    let mut counts = HashMap::<usize, usize>::new();
    records.iter().for_each(|record| *counts.entry(record.fields.len()).or_default() += 1);
    let (width, count) = counts
        .into_iter()
        .max_by_key(|&(width, count)| (width > 1 && count * 4 >= records.len(), count, width))?;
    let usual = || records.iter().enumerate().filter(|(_, record)| record.fields.len() == width);
    let used: HashSet<_> =
        usual().flat_map(|(_, record)| record.filled().map(|(column, _)| column)).collect();
    let (index, _) =
        usual().find(|(_, record)| record.filled().count() * 2 > used.len()).or(usual().next())?;
    // Below the header every record must have its width, or this separator only occurs in the text.
    let is_regular = records[index..].iter().filter(|record| record.fields.len() != width).count()
        <= 1
        && (count > 1 || index == 0);
    Some((if width > 1 && is_regular { count + 1 } else { usize::from(width == 1) }, index))
}

impl Dialect {
    /// `columns` are the table's, if it exists. `None` if the file has no records.
    pub fn detect(
        sample: &[u8],
        separator: Option<u8>,
        columns: Option<&[String]>,
    ) -> anyhow::Result<Option<Self>> {
        if sample.contains(&0) && sample.iter().take(8).filter(|&&byte| byte == 0).count() > 2 {
            bail!(
                "it is not UTF-8 text; if it is UTF-16 or another encoding, name that with --encoding"
            );
        }
        let keys: Option<HashSet<_>> =
            columns.map(|names| names.iter().map(|name| header_key(name)).collect());
        let candidates: Vec<_> = separator.map_or(SEPARATORS.into(), |only| vec![only]);
        let parsed: Vec<_> = candidates
            .into_iter()
            .map(|separator| (separator, records(sample, separator)))
            .collect();
        if parsed.iter().any(|(_, records)| records.is_empty()) {
            return Ok(None);
        }
        let judged = parsed.iter().rev().filter_map(|(separator, records)| {
            let (score, index) = keys
                .as_ref()
                .map_or_else(|| header_by_shape(records), |keys| header_by_names(records, keys))?;
            Some((score, *separator, &records[index]))
        });
        let Some((_, separator, header)) = judged.max_by_key(|&(score, ..)| score) else {
            let hint = if str::from_utf8(sample).is_err() {
                "; it is not UTF-8, so name its --encoding"
            } else {
                ""
            };
            bail!("it has no header: none of its first lines names a column of the table{hint}");
        };
        let above = &sample[..header.offset];
        let line_ends = above.iter().filter(|byte| b"\r\n".contains(byte)).count();
        let is_spaced = header.fields.len() > 1
            && header.filled().skip(1).all(|(at, _)| header.fields[at].starts_with(' '));
        let name = |field: &String| {
            if is_spaced { field.trim().trim_matches('"') } else { field.trim() }.to_owned()
        };
        Ok(Some(Self {
            separator,
            header_offset: header.offset,
            lines_above: line_ends - above.windows(2).filter(|pair| pair == b"\r\n").count(),
            is_spaced,
            names: header.fields.iter().map(name).collect(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn detect(text: &str, columns: Option<&[String]>) -> (char, usize, String) {
        let dialect = Dialect::detect(text.as_bytes(), None, columns).unwrap().unwrap();
        (dialect.separator.into(), dialect.lines_above, dialect.names.join("|"))
    }

    #[test]
    fn the_header_and_separator_are_found_with_or_without_a_table() {
        let columns = ["id", "unit_price"].map(String::from);
        let cases = [
            ("id,Unit Price\n1,2\n", ',', 0),
            ("id;Unit Price\n1;2,5\n2;3,5\n3;4,5\n", ';', 0),
            ("Sales, by day\r\n\r\nid\tUnit Price \r\n1\t2\r\n", '\t', 2),
            ("sep=;\nid;Unit Price\n1;2\n", ';', 1),
            ("Report,\r,\rid, \"Unit Price\"\r1, 2\r", ',', 2),
        ];
        for (text, separator, lines_above) in cases {
            for columns in [None, Some(&columns[..])] {
                assert_eq!(
                    detect(text, columns),
                    (separator, lines_above, "id|Unit Price".into()),
                    "{text:?}"
                );
            }
        }
    }

    #[test]
    fn a_single_column_keeps_its_first_line() {
        assert_eq!(
            detect("note\nplain\nthis; that\nmore\nand|or\n", None),
            (',', 0, "note".into())
        );
    }
}
