//! Reads every value of a file, to choose column types and to see how its dates are written.

use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, Read};

use anyhow::{Context, bail};
use arrow_schema::{DataType, Schema};
use millrace_decode::{DateOrder, TimeShape, header_key, time_shape, unnamed_column};
use millrace_schema::{COLUMN_COUNT_MAX, Column, ColumnId, ColumnType};
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::layout::Dialect;

const STRING: ColumnType = ColumnType::String { length_max: None };
/// A column that is all text for so long is not looked at any further.
const NOTED_RECORDS: u64 = 1000;
const NOTED_CHARS_MAX: usize = 40;
const DECIMAL_DIGITS_MAX: usize = 38;
/// A double gives back any whole number of 15 digits. One that was printed has at most 17.
const DOUBLE_WHOLE_DIGITS_MAX: usize = 15;
const DOUBLE_DIGITS_MAX: usize = 17;

/// What the values of a column have in common.
#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Boolean,
    Number(Digits),
    Time(TimeShape),
    Text,
    Json,
    /// The file says.
    Declared(ColumnType),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Digits {
    whole: usize,
    fraction: usize,
    has_exponent: bool,
    fits_integer: bool,
    fits_double: bool,
}

impl Digits {
    /// `None` for all but plain numbers: `007` and `+44` are codes.
    fn of(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (mantissa, exponent) = unsigned
            .split_once(['e', 'E'])
            .map_or((unsigned, None), |(left, right)| (left, Some(right)));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let is_digits = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        if !is_digits || (whole.len() > 1 && whole.starts_with('0')) {
            return None;
        }
        let fits_integer = text.parse::<i64>().is_ok();
        let is_nonzero = mantissa.contains(|digit| matches!(digit, '1'..='9'));
        if !fits_integer && !text.parse::<f64>().is_ok_and(|value| value.is_normal() || !is_nonzero)
        {
            return None;
        }
        let significant = whole.trim_start_matches('0').len()
            + if whole == "0" {
                fraction.trim_matches('0')
            } else {
                fraction.trim_end_matches('0')
            }
            .len();
        let is_whole = whole.len() == unsigned.len();
        let fits_double =
            significant <= if is_whole { DOUBLE_WHOLE_DIGITS_MAX } else { DOUBLE_DIGITS_MAX };
        Some(Self {
            whole: whole.len(),
            fraction: fraction.len(),
            has_exponent: exponent.is_some(),
            fits_integer,
            fits_double,
        })
    }

    fn column_type(self) -> ColumnType {
        match self {
            Self { fits_integer: true, .. } => ColumnType::BigInt,
            Self { fits_double: true, .. } => ColumnType::Double,
            Self { whole, fraction, has_exponent: false, .. }
                if whole + fraction <= DECIMAL_DIGITS_MAX =>
            {
                ColumnType::Decimal { precision: DECIMAL_DIGITS_MAX as u8, scale: fraction as u8 }
            }
            _ => STRING,
        }
    }
}

impl Kind {
    fn merge(self, other: Self) -> Self {
        use TimeShape::{Date, DateTime};
        match (self, other) {
            (Self::Number(left), Self::Number(right)) => Self::Number(Digits {
                whole: left.whole.max(right.whole),
                fraction: left.fraction.max(right.fraction),
                has_exponent: left.has_exponent || right.has_exponent,
                fits_integer: left.fits_integer && right.fits_integer,
                fits_double: left.fits_double && right.fits_double,
            }),
            (left, right) if left == right => left,
            (Self::Time(Date | DateTime), Self::Time(Date | DateTime)) => Self::Time(DateTime),
            (Self::Json, _) | (_, Self::Json) => Self::Json,
            _ => Self::Text,
        }
    }

    fn column_type(&self) -> ColumnType {
        match self {
            Self::Boolean => ColumnType::Boolean,
            Self::Number(digits) => digits.column_type(),
            Self::Time(TimeShape::Date) => ColumnType::Date,
            Self::Time(TimeShape::DateTime) => ColumnType::DateTime,
            Self::Time(TimeShape::Instant) => ColumnType::Timestamp,
            Self::Text => STRING,
            Self::Json => ColumnType::Json,
            Self::Declared(column_type) => column_type.clone(),
        }
    }
}

#[derive(Default)]
struct Profile {
    name: String,
    /// `None` while it has had no value.
    kind: Option<Kind>,
    /// A date that fits only day first, one that fits only month first, and one that fits both.
    dates: [Option<String>; 3],
    /// The first value that is only text, and whether any was more.
    first_text: Option<String>,
    has_typed_value: bool,
}

impl Profile {
    fn note(&mut self, kind: Kind) {
        self.has_typed_value |= kind != Kind::Text;
        self.kind = Some(match self.kind.take() {
            Some(so_far) => so_far.merge(kind),
            None => kind,
        });
    }

    /// A string, or an untyped field that is no number.
    fn note_text(&mut self, text: &str) {
        let shape = |order| time_shape(text.as_bytes(), order);
        // Without a full year it may as well be a version or a part number, and with only digits, a code.
        let has_year =
            text.split(|letter: char| !letter.is_ascii_digit()).any(|digits| digits.len() == 4)
                && text.len() > 7;
        let time = has_year.then(|| {
            shape(None).or_else(|| {
                let (day_first, month_first) =
                    (shape(Some(DateOrder::DayFirst)), shape(Some(DateOrder::MonthFirst)));
                let index = if day_first.is_some() == month_first.is_some() {
                    2
                } else {
                    usize::from(month_first.is_some())
                };
                let shape = day_first.or(month_first)?;
                self.dates[index].get_or_insert_with(|| text.into());
                Some(shape)
            })
        });
        let kind = time.flatten().map_or(Kind::Text, Kind::Time);
        if kind == Kind::Text && self.first_text.is_none() {
            self.first_text = Some(text.chars().take(NOTED_CHARS_MAX).collect());
        }
        self.note(kind);
    }
}

/// The columns of the files so far, in order of appearance.
#[derive(Default)]
pub struct Survey {
    profiles: Vec<Profile>,
    by_key: HashMap<String, usize>,
}

impl Survey {
    fn column(&mut self, name: &str, key: String) -> anyhow::Result<usize> {
        let index = *self.by_key.entry(key).or_insert(self.profiles.len());
        if index == COLUMN_COUNT_MAX {
            bail!("it has more than {COLUMN_COUNT_MAX} columns");
        }
        if index == self.profiles.len() {
            self.profiles.push(Profile { name: name.into(), ..Profile::default() });
        }
        Ok(index)
    }

    /// `rows` starts at the header.
    pub fn read_csv(
        &mut self,
        rows: impl Read,
        dialect: &Dialect,
        null: Option<&str>,
        decimal_comma: bool,
    ) -> anyhow::Result<()> {
        let is_value = |name: &String| {
            Digits::of(name).is_some() || time_shape(name.as_bytes(), None).is_some()
        };
        if dialect.names.first().is_some_and(is_value) {
            bail!("it has no header: its first row starts with the value {}", dialect.names[0]);
        }
        let mut columns = vec![None; dialect.names.len()];
        for (column, name) in
            columns.iter_mut().zip(&dialect.names).filter(|(_, name)| !name.is_empty())
        {
            // A header in a spreadsheet may be broken over lines.
            *column = Some(self.column(&name.replace(char::is_control, " "), header_key(name))?);
        }
        let mut reader =
            csv::ReaderBuilder::new().flexible(true).delimiter(dialect.separator).from_reader(rows);
        let mut record = csv::ByteRecord::new();
        while reader.read_byte_record(&mut record)? {
            let is_past_start = reader.position().record() > NOTED_RECORDS;
            for (position, (field, column)) in record.iter().zip(&mut columns).enumerate() {
                let field = String::from_utf8_lossy(field.trim_ascii());
                let text = if dialect.is_spaced { field.trim_matches('"') } else { &field };
                if text.is_empty() || text == "\\N" || Some(text) == null {
                    continue;
                }
                let unnamed = || unnamed_column(position);
                let index =
                    column.map_or_else(|| self.column(&unnamed(), header_key(&unnamed())), Ok)?;
                let profile = &mut self.profiles[*column.insert(index)];
                if profile.kind == Some(Kind::Text) && (profile.has_typed_value || is_past_start) {
                    continue;
                }
                let number = if decimal_comma {
                    Digits::of(&text.replace('.', "_").replace(',', "."))
                } else {
                    Digits::of(text)
                };
                match number {
                    Some(digits) => profile.note(Kind::Number(digits)),
                    None if ["true", "false"]
                        .iter()
                        .any(|word| text.eq_ignore_ascii_case(word)) =>
                    {
                        profile.note(Kind::Boolean)
                    }
                    None => profile.note_text(text),
                }
            }
        }
        Ok(())
    }

    pub fn read_json(&mut self, text: impl BufRead) -> anyhow::Result<()> {
        let mut json = serde_json::Deserializer::from_reader(text);
        // Anything but the end is the next record, or a fault that reading it will name.
        while json.end().is_err() {
            Records(self).deserialize(&mut json).context("invalid JSON")?;
        }
        Ok(())
    }

    fn note_json(&mut self, name: &str, value: &str) -> anyhow::Result<()> {
        let index = self.column(name, name.to_lowercase())?;
        let profile = &mut self.profiles[index];
        match value.as_bytes()[0] {
            b'n' => {}
            b't' | b'f' => profile.note(Kind::Boolean),
            b'{' | b'[' => profile.note(Kind::Json),
            b'"' => profile.note_text(&value[1..value.len() - 1].replace("\\/", "/")),
            _ => profile.note(Digits::of(value).map_or(Kind::Text, Kind::Number)),
        }
        Ok(())
    }

    pub fn read_schema(&mut self, schema: &Schema) -> anyhow::Result<()> {
        for field in schema.fields() {
            let index = self.column(field.name(), header_key(field.name()))?;
            self.profiles[index].note(Kind::Declared(column_type_of(field.data_type())));
        }
        Ok(())
    }

    /// `None` if no date needs one.
    pub fn date_order(&self) -> anyhow::Result<Option<DateOrder>> {
        let dated =
            self.profiles.iter().filter(|profile| matches!(profile.kind, Some(Kind::Time(_))));
        let example = |index: usize| {
            dated.clone().find_map(|profile| Some((profile.dates[index].as_ref()?, &profile.name)))
        };
        match [0, 1, 2].map(example) {
            [Some((first, _)), Some((second, _)), _] => {
                bail!("its dates are in two orders, as in {first} and {second}")
            }
            [Some(_), ..] => Ok(Some(DateOrder::DayFirst)),
            [_, Some(_), _] => Ok(Some(DateOrder::MonthFirst)),
            [.., Some((date, column))] => {
                bail!(
                    "in dates such as {date} (column {column}), the day or the month may come first; pass --date-order dmy or mdy"
                )
            }
            _ => Ok(None),
        }
    }

    /// The columns that look as if they were meant to have another type than STRING.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.profiles.iter().filter(|profile| profile.kind == Some(Kind::Text)).filter_map(
            |profile| {
                let text = profile.first_text.as_ref()?;
                let advice = match Digits::of(&text.replace(',', ".")) {
                    Some(_) => "if that is a number, drop the table and pass --decimal-comma",
                    None if profile.has_typed_value => {
                        "if that is a missing value, drop the table and pass it with --null"
                    }
                    None => return None,
                };
                Some(format!(
                    "the column {:?} is STRING because of {text:?}; {advice}",
                    profile.name
                ))
            },
        )
    }

    pub fn columns(&self) -> Vec<Column> {
        let column = |(id, profile): (u32, &Profile)| {
            Column::new(
                ColumnId(id),
                profile.name.clone(),
                profile.kind.as_ref().map_or(STRING, Kind::column_type),
            )
        };
        (0..).zip(&self.profiles).map(column).collect()
    }
}

/// The narrowest type that holds every value; text, where there is none.
fn column_type_of(data_type: &DataType) -> ColumnType {
    use DataType::*;
    let inner = |data_type| Box::new(column_type_of(data_type));
    match data_type {
        Boolean => ColumnType::Boolean,
        Int8 => ColumnType::TinyInt,
        Int16 | UInt8 => ColumnType::SmallInt,
        Int32 | UInt16 => ColumnType::Int,
        Int64 | UInt32 => ColumnType::BigInt,
        UInt64 => ColumnType::Decimal { precision: 20, scale: 0 },
        Float16 | Float32 => ColumnType::Float,
        Float64 => ColumnType::Double,
        &(Decimal32(precision, scale @ 0..)
        | Decimal64(precision, scale @ 0..)
        | Decimal128(precision, scale @ 0..)) => {
            ColumnType::Decimal { precision, scale: scale as u8 }
        }
        Date32 | Date64 => ColumnType::Date,
        Timestamp(_, None) => ColumnType::DateTime,
        Timestamp(_, Some(_)) => ColumnType::Timestamp,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            ColumnType::Binary { length_max: None }
        }
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => ColumnType::Array(inner(item.data_type())),
        Map(entries, _) => match entries.data_type() {
            Struct(pair) if pair.len() == 2 => {
                ColumnType::Map(inner(pair[0].data_type()), inner(pair[1].data_type()))
            }
            _ => ColumnType::Json,
        },
        Struct(fields) => ColumnType::Struct(
            fields
                .iter()
                .map(|each| (each.name().clone(), column_type_of(each.data_type())))
                .collect(),
        ),
        Dictionary(_, values) => column_type_of(values),
        _ => STRING,
    }
}

/// Visits an object, or an array of them, without holding more than one value.
struct Records<'a>(&'a mut Survey);

impl<'de> DeserializeSeed<'de> for Records<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Records<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object, or an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut records: A) -> Result<(), A::Error> {
        while records.next_element_seed(Records(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry::<String, Box<RawValue>>()? {
            self.0.note_json(&name, value.get()).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey(values: &[&str]) -> Survey {
        let text = format!("v\n{}\n", values.join("\n"));
        let dialect = Dialect::detect(text.as_bytes(), Some(b';'), None).unwrap().unwrap();
        let mut survey = Survey::default();
        survey.read_csv(text.as_bytes(), &dialect, Some("NA"), false).unwrap();
        survey
    }

    #[test]
    fn a_type_is_chosen_only_if_it_changes_no_value() {
        let cases: [(&[&str], &str); 15] = [
            (&["1", "-20", "NA", "0"], "BIGINT"),
            (&["123", "00123"], "STRING"),
            (&["+4412345"], "STRING"),
            (&["20240101"], "BIGINT"),
            (&["1", "2.5", "1e3", ".5", "0.10000000000000001"], "DOUBLE"),
            (&["9007199254740993", "0.5"], "DECIMAL(38,1)"),
            (&["12345678901234567890"], "DECIMAL(38,0)"),
            (&["1E999"], "STRING"),
            (&["-"], "STRING"),
            (&["TRUE", "false"], "BOOLEAN"),
            (&["2024-01-31", "2010/01/01 00:00"], "DATETIME"),
            (&["2024-01-31T10:00:00Z"], "TIMESTAMP"),
            (&["2024-01-31T10:00:00Z", "2024-01-31 10:00:00"], "STRING"),
            (&["1.2.10", "12-03-04"], "STRING"),
            (&["NA"], "STRING"),
        ];
        for (values, expected) in cases {
            assert_eq!(survey(values).columns()[0].column_type.to_string(), expected, "{values:?}");
        }
    }

    #[test]
    fn the_order_of_dates_is_taken_only_from_evidence() {
        assert_eq!(
            survey(&["01/02/2024", "13/02/2024"]).date_order().unwrap(),
            Some(DateOrder::DayFirst)
        );
        assert_eq!(
            survey(&["1/2/2024", "1/13/2024"]).date_order().unwrap(),
            Some(DateOrder::MonthFirst)
        );
        assert_eq!(survey(&["01.02.2024"]).date_order().unwrap(), None);
        assert!(
            survey(&["01/02/2024"]).date_order().unwrap_err().to_string().contains("--date-order")
        );
        assert!(survey(&["13/02/2024", "02/13/2024"]).date_order().is_err());
    }
}
