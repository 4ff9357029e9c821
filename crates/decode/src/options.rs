//! How a body is to be read.

/// All that a request says about its body. Requests with equal options can share a decoder.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The syntax.
    pub format: Format,
    /// The `columns` header: the names of the body's fields.
    pub columns: Option<String>,
    /// Whether a value that does not fit its column makes a bad row. If not, it is stored as the
    /// nearest value where rounding gives one, and otherwise as NULL.
    pub strict: bool,
    /// The zone of `DATETIME` values, and of `TIMESTAMP` text without an offset. UTC by default.
    pub timezone: Option<String>,
}

impl Options {
    /// Strict reading of `format` into the table's columns.
    pub fn new(format: Format) -> Self {
        Self { format, columns: None, strict: true, timezone: None }
    }
}

/// The syntax of a body.
#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    /// Delimited text.
    Csv(CsvOptions),
    /// JSON objects.
    Json(JsonOptions),
}

/// The dialect of delimited text.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CsvOptions {
    /// Between fields; a tab by default.
    pub column_separator: Option<Vec<u8>>,
    /// Between records; a line feed by default.
    pub row_delimiter: Option<Vec<u8>>,
    /// Records to drop from the start.
    pub skip_header: u64,
    /// Whether spaces around a field are dropped.
    pub trim_space: bool,
    /// The quote. Without one, quotes are ordinary data.
    pub enclose: Option<u8>,
    /// Makes a delimiter, a quote or itself ordinary data.
    pub escape: Option<u8>,
}

/// Where a JSON body has its records.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JsonOptions {
    /// Whether an array at the top holds records.
    pub strip_outer_array: bool,
}
