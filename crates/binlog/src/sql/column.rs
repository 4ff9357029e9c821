//! A column's definition, in `SHOW CREATE TABLE` or as people write it in `ALTER TABLE`.

use super::tokens::Tokens;
use crate::definition::{Automatic, Kind, Length, SourceColumn};

const OPAQUE_TYPES: [&str; 10] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
    "geomcollection",
    "vector",
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ColumnDefault {
    Absent,
    Null,
    Number(String),
    Text(String),
    Computed,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place {
    First,
    After(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ColumnText {
    /// Its character set is empty if it is to have the table's.
    column: SourceColumn,
    charset: Option<String>,
    pub default: ColumnDefault,
    pub place: Option<Place>,
    /// It has nothing that is unknown here, or that rounds values.
    pub is_plain: bool,
}

impl ColumnText {
    /// Leaves `tokens` at the end of the item.
    pub(super) fn read(tokens: &mut Tokens<'_>) -> Option<Self> {
        let (name, type_name) = (tokens.name()?, tokens.name()?.to_lowercase());
        let labels = tokens.list(Tokens::text).unwrap_or_default();
        let sizes = tokens.list(|each| each.digits()?.parse().ok()).unwrap_or_default();
        let kind = kind_of(&type_name, &sizes, labels, tokens.dialect.is_mariadb);
        let mut text = Self {
            is_plain: sizes.is_empty() || !matches!(kind, Kind::Float | Kind::Double),
            // Unless it says NULL, a server's setting may give it the time.
            default: if type_name == "timestamp" {
                ColumnDefault::Computed
            } else {
                ColumnDefault::Absent
            },
            charset: (type_name == "json").then(|| "utf8mb4".into()),
            column: SourceColumn {
                name,
                kind,
                is_nullable: true,
                automatic: None,
                is_excluded: false,
            },
            place: None,
        };
        while !tokens.is_at_end() {
            if tokens.attempt(|ahead| text.read_attribute(ahead)).is_none() {
                text.is_plain = false;
                tokens.skip();
            }
        }
        Some(text)
    }

    fn read_attribute(&mut self, tokens: &mut Tokens<'_>) -> Option<()> {
        let column = &mut self.column;
        if tokens.eat_any(&["UNSIGNED", "ZEROFILL"]) {
            match &mut column.kind {
                Kind::Integer { is_unsigned, .. } => *is_unsigned = true,
                _ => self.is_plain = false,
            }
        } else if tokens.eat_any(&["CHARACTER SET", "CHARSET"]) {
            self.charset = Some(charset_name(tokens)?);
        } else if tokens.eat("COLLATE") {
            let collation = charset_name(tokens)?;
            // MariaDB has collations of this name for several character sets.
            self.charset = self.charset.take().or(Some(collation).filter(|name| name != "uca1400"));
        } else if tokens.eat("NOT NULL") {
            column.is_nullable = false;
        } else if tokens.eat("NULL") {
            self.default = match &self.default {
                ColumnDefault::Computed if self.is_plain => ColumnDefault::Absent,
                other => other.clone(),
            };
        } else if tokens.eat("DEFAULT") {
            self.default = tokens.attempt(read_constant).unwrap_or_else(|| {
                self.is_plain = false;
                ColumnDefault::Computed
            });
        } else if tokens.eat("AUTO_INCREMENT") {
            column.automatic = Some(Automatic::Increment);
        } else if tokens.eat("AS") {
            column.automatic = Some(Automatic::Generated);
        } else if tokens.eat("COMPRESSED") {
            column.kind = Kind::Unsupported("COMPRESSED".into());
        } else if tokens.eat("COMMENT") {
            tokens.text()?;
        } else if tokens.eat("FIRST") {
            self.place = Some(Place::First);
        } else if tokens.eat("AFTER") {
            self.place = Some(Place::After(tokens.name()?));
        } else {
            tokens.eat_any(&["SIGNED", "VISIBLE", "INVISIBLE"]).then_some(())?;
        }
        Some(())
    }

    pub fn name(&self) -> &str {
        &self.column.name
    }

    pub fn charset<'a>(&'a self, of_table: &'a str) -> &'a str {
        self.charset.as_deref().unwrap_or(of_table)
    }

    pub fn column(&self, table_charset: &str) -> SourceColumn {
        let kind = match (&self.column.kind, self.charset(table_charset)) {
            (Kind::Text { length, .. }, "binary") => Kind::Binary(*length),
            // The only one with too many characters to ask the source for.
            (Kind::Text { .. }, "gb18030") => Kind::Unsupported("in gb18030".into()),
            (&Kind::Text { length, .. }, charset) => Kind::Text { charset: charset.into(), length },
            (other, _) => other.clone(),
        };
        SourceColumn { kind, ..self.column.clone() }
    }
}

/// Also of a collation.
pub(super) fn charset_name(tokens: &mut Tokens<'_>) -> Option<String> {
    let name = tokens.name().or_else(|| tokens.text())?.to_lowercase();
    name.split('_').next().map(|charset| if charset == "utf8" { "utf8mb3" } else { charset }.into())
}

fn read_constant(tokens: &mut Tokens<'_>) -> Option<ColumnDefault> {
    if tokens.eat("NULL") {
        return Some(ColumnDefault::Null);
    } else if let Some(text) = tokens.text() {
        return Some(ColumnDefault::Text(text));
    } else if let Some(value) = ["FALSE", "TRUE"].iter().position(|word| tokens.eat(word)) {
        return Some(ColumnDefault::Number(value.to_string()));
    }
    let mut number = format!("{}{}", if tokens.eat("-") { "-" } else { "" }, tokens.digits()?);
    if tokens.eat(".") {
        number = format!("{number}.{}", tokens.digits()?);
    }
    Some(ColumnDefault::Number(number))
}

fn kind_of(name: &str, sizes: &[u32], labels: Vec<String>, is_mariadb: bool) -> Kind {
    let size = |place: usize, default| sizes.get(place).copied().unwrap_or(default);
    let small = |place, default| size(place, default) as u8;
    let integer = |bytes| Kind::Integer { bytes, is_unsigned: false };
    let text = |length| Kind::Text { charset: String::new(), length };
    let labels = labels.iter().map(|label| Some(label.trim_end_matches(' ').into())).collect();
    let large = |suffix| match name.strip_suffix(suffix).filter(|_| sizes.is_empty())? {
        "tiny" => Some(Length::Large(0xff)),
        "" => Some(Length::Large(0xffff)),
        "medium" => Some(Length::Large(0xff_ffff)),
        "long" => Some(Length::Large(u32::MAX)),
        _ => None,
    };
    match name {
        "tinyint" | "bool" | "boolean" => integer(1),
        "smallint" => integer(2),
        "mediumint" => integer(3),
        "int" | "integer" => integer(4),
        "bigint" => integer(8),
        "decimal" | "numeric" | "dec"
            if (1..=65).contains(&size(0, 10)) && size(1, 0) <= size(0, 10) =>
        {
            Kind::Decimal { precision: small(0, 10), scale: small(1, 0) }
        }
        "float" => Kind::Float,
        "double" => Kind::Double,
        "bit" => Kind::Bit(small(0, 1)),
        "year" if size(0, 4) == 4 => Kind::Year,
        "date" => Kind::Date,
        "datetime" => Kind::DateTime(small(0, 0)),
        "timestamp" => Kind::Timestamp(small(0, 0)),
        "time" => Kind::Time(small(0, 0)),
        "char" => text(Length::Fixed(size(0, 1))),
        "varchar" => text(Length::Varying(size(0, 0))),
        "binary" => Kind::Binary(Length::Fixed(size(0, 1))),
        "varbinary" => Kind::Binary(Length::Varying(size(0, 0))),
        "enum" => Kind::Enum(labels),
        "set" => Kind::Set(labels),
        "json" if is_mariadb => text(Length::Large(u32::MAX)),
        "json" => Kind::Json,
        "uuid" => Kind::Uuid,
        "inet4" => Kind::Inet4,
        "inet6" => Kind::Inet6,
        _ if OPAQUE_TYPES.contains(&name) => Kind::Opaque,
        _ => (large("text").map(text))
            .or(large("blob").map(Kind::Binary))
            .unwrap_or_else(|| Kind::Unsupported(name.to_uppercase())),
    }
}
