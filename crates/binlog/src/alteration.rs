//! Follows an `ALTER TABLE` without the source's rows, where that is certain to give the same.

use millrace_decode::Upgrade;
use millrace_schema::{ColumnId, Table};

use crate::definition::{
    Automatic, DECIMAL_DIGITS_MAX, Kind, Length, SourceColumn, SourceTable, is_same_name,
};
use crate::sql::{Clause, ColumnDefault, ColumnText, Place};

/// Where a column's values in the stored rows come from.
#[derive(Clone)]
enum Values {
    /// `None` if it is excluded.
    Stored(Option<ColumnId>),
    /// `None` for NULL.
    Constant(Option<String>),
}

struct Draft<'a> {
    definition: SourceTable,
    /// For each of its columns.
    values: Vec<Values>,
    is_included: &'a dyn Fn(&str) -> bool,
}

/// Both definitions after the clauses. `None` if the table has to be copied again.
pub(crate) fn altered(
    definition: &SourceTable,
    target: &Table,
    clauses: &[Clause],
    is_included: &dyn Fn(&str) -> bool,
) -> Option<(SourceTable, Table)> {
    // The source renames all at once, so that AFTER may mean another column than it would here.
    if clauses.len() > 1
        && clauses.iter().any(Clause::renames_column)
        && clauses.iter().any(Clause::moves_columns)
    {
        return None;
    }
    let mut ids = target.spec.columns.iter().map(|column| column.id);
    let stored =
        |column: &SourceColumn| Values::Stored(if column.is_excluded { None } else { ids.next() });
    let values = definition.columns.iter().map(stored).collect();
    let mut draft = Draft { definition: definition.clone(), values, is_included };
    clauses.iter().try_for_each(|clause| draft.apply(clause))?;
    let Draft { definition, values, .. } = draft;
    definition.check().ok()?;
    let mut successors = definition.successors();
    for (successor, (place, _)) in successors.iter_mut().zip(definition.included()) {
        match values[place].clone() {
            Values::Stored(id) => successor.former = Some(id?),
            Values::Constant(text) => successor.backfill = text,
        }
    }
    let target = target.succeeded_by(successors).ok()?;
    Upgrade::new(&target.spec.columns, 0).ok().map(|_| (definition, target))
}

impl Clause {
    fn renames_column(&self) -> bool {
        match self {
            Self::Change { from, to } => from != to.name(),
            other => matches!(other, Self::RenameColumn { .. }),
        }
    }

    fn moves_columns(&self) -> bool {
        matches!(self, Self::Add(text) | Self::Change { to: text, .. } if text.place.is_some())
    }

    /// Whether the foreign keys that lead through the table stay as they are, in the same places.
    pub fn keeps_cascades(&self) -> bool {
        match self {
            Self::Add(text) | Self::Change { to: text, .. } => {
                text.is_plain && !self.moves_columns()
            }
            other => matches!(other, Self::Inert | Self::Index(_) | Self::RenameColumn { .. }),
        }
    }
}

impl Draft<'_> {
    fn apply(&mut self, clause: &Clause) -> Option<()> {
        match clause {
            Clause::Inert => Some(()),
            Clause::Index(name) => self
                .definition
                .key
                .as_ref()
                .is_none_or(|key| !is_same_name(&key.index, name))
                .then_some(()),
            Clause::Add(text) => self.add(text),
            Clause::Drop(name) => {
                let place =
                    self.definition.place_of(name).filter(|&place| !self.is_in_key(place))?;
                self.definition.columns.remove(place);
                self.values.remove(place);
                Some(())
            }
            Clause::Change { from, to } => self.change(self.definition.place_of(from)?, to),
            Clause::RenameColumn { from, to } => self.rename(self.definition.place_of(from)?, to),
            Clause::RenameTable(_) | Clause::Unknown(_) => None,
        }
    }

    fn is_in_key(&self, place: usize) -> bool {
        self.definition.key_places().contains(&place)
    }

    /// `None` unless the source is certain to store it as it is written.
    fn column_of(&self, text: &ColumnText) -> Option<SourceColumn> {
        let column = text.column(&self.definition.charset);
        let has_exact_labels = match &column.kind {
            Kind::Enum(labels) | Kind::Set(labels) => labels
                .iter()
                .flatten()
                .all(|label| is_kept(label, text.charset(&self.definition.charset))),
            _ => true,
        };
        Some(column).filter(|column| {
            text.is_plain && has_exact_labels && !matches!(column.kind, Kind::Unsupported(_))
        })
    }

    fn add(&mut self, text: &ColumnText) -> Option<()> {
        let mut column = self.column_of(text).filter(|column| column.automatic.is_none())?;
        self.definition.place_of(&column.name).is_none().then_some(())?;
        column.is_excluded = !(self.is_included)(&column.name);
        self.values.push(Values::Constant(backfill(&column, &text.default)?));
        self.definition.columns.push(column);
        self.move_to(self.values.len() - 1, text.place.as_ref())
    }

    fn change(&mut self, place: usize, text: &ColumnText) -> Option<()> {
        let (new, columns) = (self.column_of(text)?, &self.definition.columns);
        let (old, is_in_key) = (&columns[place], self.is_in_key(place));
        let is_primary = is_in_key && self.definition.key.as_ref()?.index == "PRIMARY";
        let is_nullable = new.is_nullable && !is_primary;
        let keeps_values = fits(&old.kind, &new.kind)
            && if is_nullable { !is_in_key } else { !old.is_nullable }
            && (new.automatic.is_none() || new.automatic == old.automatic)
            && columns.iter().all(|column| column.automatic != Some(Automatic::Generated));
        keeps_values.then_some(())?;
        self.rename(place, &new.name)?;
        let column = &mut self.definition.columns[place];
        *column = SourceColumn { is_nullable, is_excluded: column.is_excluded, ..new };
        self.move_to(place, text.place.as_ref())
    }

    fn rename(&mut self, place: usize, name: &str) -> Option<()> {
        self.definition.place_of(name).is_none_or(|other| other == place).then_some(())?;
        let SourceTable { columns, key, .. } = &mut self.definition;
        let old = std::mem::replace(&mut columns[place].name, name.into());
        columns[place].is_excluded = !(self.is_included)(name);
        let in_key =
            key.iter_mut().flat_map(|key| &mut key.columns).find(|each| is_same_name(each, &old));
        in_key.into_iter().for_each(|each| *each = name.into());
        Some(())
    }

    fn move_to(&mut self, from: usize, place: Option<&Place>) -> Option<()> {
        let (column, values) = (self.definition.columns.remove(from), self.values.remove(from));
        let to = match place {
            None => from,
            Some(Place::First) => 0,
            Some(Place::After(name)) => self.definition.place_of(name)? + 1,
        };
        self.definition.columns.insert(to, column);
        self.values.insert(to, values);
        Some(())
    }
}

/// Whether a column of this character set holds just this text.
fn is_kept(text: &str, charset: &str) -> bool {
    !text.ends_with(' ') && (charset == "utf8mb4" || text.is_ascii() && charset != "swe7")
}

/// Whether every value of the one reads the same as the other.
fn fits(old: &Kind, new: &Kind) -> bool {
    let holds = |old, new| match (old, new) {
        (Length::Varying(old), Length::Varying(new)) | (Length::Large(old), Length::Large(new)) => {
            old <= new
        }
        (Length::Varying(characters), Length::Large(bytes)) => characters <= bytes / 4,
        _ => false,
    };
    match (old, new) {
        _ if old == new => true,
        (
            Kind::Integer { bytes, is_unsigned },
            Kind::Integer { bytes: more, is_unsigned: stays },
        ) => bytes < more && is_unsigned >= stays,
        (Kind::Decimal { precision, scale }, Kind::Decimal { precision: more, scale: finer }) => {
            *more <= DECIMAL_DIGITS_MAX && scale <= finer && precision - scale <= more - finer
        }
        (Kind::Text { charset, length }, Kind::Text { charset: same, length: longer }) => {
            charset == same && holds(*length, *longer)
        }
        (Kind::Binary(length), Kind::Binary(longer)) => holds(*length, *longer),
        (Kind::Enum(labels), Kind::Enum(more)) | (Kind::Set(labels), Kind::Set(more)) => {
            more.starts_with(labels)
        }
        (Kind::DateTime(digits), Kind::DateTime(more)) | (Kind::Time(digits), Kind::Time(more)) => {
            digits <= more
        }
        _ => false,
    }
}

/// The text of a new column's value in the rows so far. The outer `None` is for one that is unsure.
fn backfill(column: &SourceColumn, default: &ColumnDefault) -> Option<Option<String>> {
    use ColumnDefault::{Absent, Null, Number, Text};
    let is_number = matches!(
        column.kind,
        Kind::Integer { .. }
            | Kind::Float
            | Kind::Double
            | Kind::Decimal { precision: ..=DECIMAL_DIGITS_MAX, .. }
    );
    let text = match (&column.kind, default) {
        (_, Null | Absent) if column.is_nullable => return Some(None),
        (_, Absent) if is_number => "0".into(),
        (Kind::Text { .. } | Kind::Set(_), Absent) => String::new(),
        (Kind::Enum(labels), Absent) => labels.first()?.clone()?,
        (Kind::Integer { .. }, Number(text) | Text(text)) => text.parse::<i128>().ok()?.to_string(),
        (Kind::Decimal { scale, .. }, Number(text) | Text(text)) if is_number => {
            let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
            let is_exact = fraction.trim_end_matches('0').len() <= usize::from(*scale);
            (is_exact && whole.parse::<i128>().is_ok() && fraction.parse::<u128>().is_ok())
                .then(|| text.clone())?
        }
        // The source reads a double first, and -0 as 0.
        (Kind::Float, Number(text)) => (text.parse::<f64>().ok()? as f32 + 0.0).to_string(),
        (Kind::Double, Number(text)) => (text.parse::<f64>().ok()? + 0.0).to_string(),
        (Kind::Text { charset, .. }, Text(text)) if is_kept(text, charset) => text.clone(),
        (Kind::Enum(labels), Text(text)) => {
            labels.iter().flatten().find(|label| *label == text)?.clone()
        }
        _ => return None,
    };
    Some(Some(text))
}
