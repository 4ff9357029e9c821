//! How a body is to be read.

use millrace_schema::UnknownFields;

/// All that a request says about its body. Requests with equal options can share a decoder.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The syntax.
    pub format: Format,
    /// The `columns` header: the names of the body's fields, and computed columns.
    pub columns: Option<String>,
    /// The `where` header: rows for which it is not true are left out.
    pub filter: Option<String>,
    /// Whether a value that does not fit its column makes a bad row. If not, it is stored as the
    /// nearest value where rounding gives one, and otherwise as NULL.
    pub strict: bool,
    /// The zone of `DATETIME` values, and of `TIMESTAMP` text without an offset. UTC by default.
    pub timezone: Option<String>,
    /// How to read dates that end with their year.
    pub date_order: Option<DateOrder>,
    /// Overrides the table's policy.
    pub unknown_fields: Option<UnknownFields>,
    /// Whether stored rows keep their values in the columns that the load does not name.
    pub is_partial: bool,
    /// A column in which a row needs at least the stored value in order to replace it.
    pub merge_condition: Option<String>,
    /// Rows for which this is true are deletes.
    pub delete_if: Option<String>,
    /// Whether `__op` follows the table's columns, where fields go by position.
    pub has_op_field: bool,
}

impl Options {
    /// Strict reading of `format` into the table's columns.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            columns: None,
            filter: None,
            strict: true,
            timezone: None,
            date_order: None,
            unknown_fields: None,
            is_partial: false,
            merge_condition: None,
            delete_if: None,
            has_op_field: false,
        }
    }
}

/// What comes first in a date such as `01/02/2024`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    /// The first of February.
    DayFirst,
    /// The second of January.
    MonthFirst,
}

impl DateOrder {
    /// The orders by their names.
    pub const NAMES: [(&str, Self); 2] = [("dmy", Self::DayFirst), ("mdy", Self::MonthFirst)];
}

/// The syntax of a body.
#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    /// Delimited text.
    Csv(CsvOptions),
    /// JSON objects.
    Json(JsonOptions),
    /// An Arrow IPC stream, to be read by [`crate::ArrowStream`].
    Arrow,
    /// A Parquet file, to be read by [`crate::ParquetBatches`].
    Parquet,
}

/// The dialect of delimited text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsvOptions {
    /// RFC 4180: the first record names the fields, the defaults are a comma and double quotes,
    /// and any line end will do.
    pub has_names: bool,
    /// Between fields; a tab by default.
    pub column_separator: Option<Vec<u8>>,
    /// Between records; a line feed by default.
    pub row_delimiter: Option<Vec<u8>>,
    /// Records to drop from the start, before any names.
    pub skip_header: u64,
    /// Whether a record of types, to be dropped, follows the names.
    pub has_types: bool,
    /// Whether spaces around a field are dropped.
    pub trim_space: bool,
    /// Whether a pair of double quotes around a field is dropped, without protecting anything.
    pub trim_double_quotes: bool,
    /// The quote. Without one, quotes are ordinary data.
    pub enclose: Option<u8>,
    /// Makes a delimiter, a quote or itself ordinary data.
    pub escape: Option<u8>,
    /// Stands for NULL, as `\N` does.
    pub null_value: Option<Vec<u8>>,
    /// Whether records of nothing but spaces and separators are dropped.
    pub skip_empty_rows: bool,
    /// Whether numbers are written like `12,5`.
    pub decimal_comma: bool,
}

/// Where a JSON body has its records, and they their values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JsonOptions {
    /// Whether an array at the top, or at the root, holds records.
    pub strip_outer_array: bool,
    /// The path from each document to its records.
    pub root: Option<String>,
    /// A JSON array of paths, one for each field in order.
    pub paths: Option<String>,
    /// Whether a line that is not JSON is a bad row, rather than the end of the load.
    pub survives_broken_lines: bool,
}
