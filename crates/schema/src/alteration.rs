//! `ALTER TABLE`: from one definition of a table to the next. No change may lose a value.

use std::collections::HashMap;

use millrace_core::Slot;

use crate::column::FormerColumn;
use crate::{Column, ColumnId, ColumnType, DefaultValue, Table, TableSpec};

/// One clause of `ALTER TABLE`. Each field is the part of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Alteration {
    AddColumn { definition: ColumnDefinition, place: Option<Place>, if_not_exists: bool },
    DropColumn { name: String, if_exists: bool },
    RenameColumn { from: String, to: String },
    ModifyColumn { definition: ColumnDefinition, place: Option<Place> },
    Distribute { columns: Vec<String>, buckets: Option<u64> },
    SetProperties(Vec<(String, String)>),
    SetComment(Option<String>),
}

/// Where a column is to stand.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Place {
    First,
    After(String),
}

/// A column as a statement has it. What that leaves out is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnDefinition {
    pub(crate) name: String,
    pub(crate) column_type: ColumnType,
    pub(crate) nullable: Option<bool>,
    pub(crate) default: Option<Option<DefaultValue>>,
    pub(crate) comment: Option<Option<String>>,
    pub(crate) is_auto_added: bool,
}

impl ColumnDefinition {
    /// Of a column for an unknown key.
    pub fn auto_added(name: String, column_type: ColumnType) -> Self {
        let (nullable, default, comment) = Default::default();
        Self { name, column_type, nullable, default, comment, is_auto_added: true }
    }

    pub(crate) fn to_column(&self, id: ColumnId) -> Column {
        let mut column = Column::new(id, self.name.clone(), self.column_type.clone());
        self.apply_to(&mut column);
        Column { is_auto_added: self.is_auto_added, ..column }
    }

    fn apply_to(&self, column: &mut Column) {
        column.column_type = self.column_type.clone();
        column.nullable = self.nullable.unwrap_or(column.nullable);
        column.default = self.default.clone().unwrap_or(column.default.take());
        column.comment = self.comment.clone().unwrap_or(column.comment.take());
    }
}

impl ColumnType {
    /// Whether every value of this type is also one of `wider`.
    pub(crate) fn fits_in(&self, wider: &Self) -> bool {
        use ColumnType::*;
        let integer_digits = |each: &Self| match each {
            TinyInt => Some(3),
            SmallInt => Some(5),
            Int => Some(10),
            BigInt => Some(19),
            _ => None,
        };
        match (self, wider) {
            (Float | TinyInt | SmallInt | Int, Double) | (Date, DateTime) => true,
            (String { length_max: from }, String { length_max: to })
            | (Binary { length_max: from }, Binary { length_max: to }) => {
                to.is_none_or(|to| from.is_some_and(|from| from <= to))
            }
            (&Decimal { precision, scale }, &Decimal { precision: more, scale: finer }) => {
                scale <= finer && precision - scale <= more - finer
            }
            (from, Decimal { precision, scale }) => {
                integer_digits(from).is_some_and(|digits| digits <= precision - scale)
            }
            (from, to) => {
                from == to
                    || integer_digits(from).zip(integer_digits(to)).is_some_and(|(a, b)| a < b)
            }
        }
    }
}

impl TableSpec {
    /// `DISTRIBUTED BY`. Rows always go by the whole key, and an append table has no buckets.
    pub(crate) fn distribute(
        &mut self,
        names: &[String],
        count: Option<u64>,
    ) -> Result<(), String> {
        for name in names {
            let id = self.columns[self.place_of(name)?].id;
            if self.layout.is_keyed() && !self.layout.is_in_key(id) {
                return Err(format!("DISTRIBUTED BY names {name}, which is not in the key"));
            }
        }
        self.layout.buckets = match count.filter(|_| self.layout.is_keyed()) {
            None => None,
            Some(count) if (1..=Slot::COUNT as u64).contains(&count) => Some(count as u16),
            Some(_) => return Err(format!("a table has 1 to {} buckets", Slot::COUNT)),
        };
        Ok(())
    }

    fn move_column(&mut self, from: usize, place: Option<&Place>) -> Result<(), String> {
        let to = match place {
            None => from,
            Some(Place::First) => 0,
            Some(Place::After(name)) => match self.place_of(name)? {
                before if before < from => before + 1,
                before => before,
            },
        };
        let column = self.columns.remove(from);
        self.columns.insert(to, column);
        Ok(())
    }

    fn modify_column(&mut self, place: usize, to: &ColumnDefinition) -> Result<(), String> {
        let Column { id, name, column_type: from, nullable, .. } = &self.columns[place];
        let (wider, is_integer) = (&to.column_type, |each: &ColumnType| each.arrow().is_integer());
        let keeps_text = from.arrow() == wider.arrow() || is_integer(wider);
        if !from.fits_in(wider) {
            return Err(format!("{name} is {from}, and not every such value fits {wider}"));
        } else if *nullable && to.nullable == Some(false) {
            return Err(format!("{name} may hold NULL, so it cannot become NOT NULL"));
        } else if self.layout.is_partitioned_by(*id) && !keeps_text {
            return Err(format!("as {wider}, {name} would change the names of the partitions"));
        }
        to.apply_to(&mut self.columns[place]);
        Ok(())
    }
}

impl Table {
    /// The table after these changes. `now` is the text of the time, for a new column that has that
    /// as its default.
    pub fn altered(&self, alterations: &[Alteration], now: &str) -> Result<Self, String> {
        let mut next = Self { schema_version: self.schema_version + 1, ..self.clone() };
        alterations.iter().try_for_each(|alteration| next.alter(alteration, now))?;
        next.count_revisions(self);
        self.followed_by(next)
    }

    /// Checks `next`, which has the version after this one's, and records what it has changed.
    pub(crate) fn followed_by(&self, mut next: Self) -> Result<Self, String> {
        next.spec.check()?;
        if (&next.spec.columns, &next.spec.comment) == (&self.spec.columns, &self.spec.comment) {
            next.schema_version = self.schema_version;
        }
        next.record_history(self);
        Ok(next)
    }

    pub(crate) fn next_column_id(&self) -> u32 {
        self.spec.columns.iter().map(|column| column.id.0 + 1).fold(self.column_id_floor, u32::max)
    }

    /// The same table under another name in its database.
    pub fn renamed(&self, name: String) -> Self {
        let mut next = Self { schema_version: self.schema_version + 1, ..self.clone() };
        (next.spec.name.table, next.revision) = (name, self.revision + 1);
        next
    }

    fn alter(&mut self, alteration: &Alteration, now: &str) -> Result<(), String> {
        let spec = &mut self.spec;
        match alteration {
            Alteration::AddColumn { definition, place, if_not_exists } => {
                match spec.place_of(&definition.name) {
                    Ok(_) if *if_not_exists => {}
                    Ok(_) => {
                        return Err(format!("there is a column {:?} already", definition.name));
                    }
                    Err(_) => self.add_column(definition, place.as_ref(), now)?,
                }
            }
            Alteration::DropColumn { name, if_exists } => match spec.place_of(name) {
                Err(_) if *if_exists => {}
                found => {
                    let Column { id, name, .. } = spec.columns.remove(found?);
                    if spec.layout.is_in_key(id) || spec.layout.is_partitioned_by(id) {
                        return Err(format!("{name} is in the key or in PARTITION BY"));
                    }
                    self.column_id_floor = self.column_id_floor.max(id.0 + 1);
                }
            },
            Alteration::RenameColumn { from, to } => {
                let place = spec.place_of(from)?;
                spec.columns[place].name = to.clone();
            }
            Alteration::ModifyColumn { definition, place } => {
                let from = spec.place_of(&definition.name)?;
                spec.modify_column(from, definition)?;
                spec.move_column(from, place.as_ref())?;
            }
            Alteration::Distribute { columns, buckets } => spec.distribute(columns, *buckets)?,
            Alteration::SetProperties(pairs) => {
                pairs.iter().try_for_each(|(key, value)| spec.properties.set(key, value))?
            }
            Alteration::SetComment(comment) => spec.comment = comment.clone(),
        }
        Ok(())
    }

    fn add_column(
        &mut self,
        definition: &ColumnDefinition,
        place: Option<&Place>,
        now: &str,
    ) -> Result<(), String> {
        let mut column = definition.to_column(ColumnId(self.next_column_id()));
        column.history.since = self.schema_version;
        column.history.backfill = match &column.default {
            Some(DefaultValue::Literal(text)) => Some(text.clone()),
            Some(DefaultValue::CurrentTimestamp) => Some(now.into()),
            None if column.nullable => None,
            _ => {
                return Err(format!(
                    "the table's rows need one value for {}: give it a constant DEFAULT, or let it \
                     be NULL without one",
                    column.name
                ));
            }
        };
        self.spec.columns.push(column);
        self.spec.move_column(self.spec.columns.len() - 1, place)
    }

    fn record_history(&mut self, before: &Self) {
        let mut former: HashMap<_, _> =
            before.spec.columns.iter().map(|column| (column.id, column)).collect();
        let mut is_compatible = true;
        for column in &mut self.spec.columns {
            let Some(Column { name, column_type, .. }) = former.remove(&column.id).cloned() else {
                is_compatible &= column.history.backfill.is_none();
                continue;
            };
            if name != column.name || column_type.arrow() != column.column_type.arrow() {
                let until = self.schema_version;
                column.history.earlier.push(FormerColumn { until, name, column_type });
                is_compatible = false;
            }
        }
        // A dropped column's values would come back in the next column of that name.
        if !is_compatible || !former.is_empty() {
            self.oldest_compatible_version = self.schema_version;
        }
    }
}
