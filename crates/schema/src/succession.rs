//! Tables whose columns follow those of a table elsewhere, and so change all at once.

use crate::{
    Column, ColumnId, ColumnType, Key, Table, TableName, TableSpec, check_column_name, check_name,
};

/// A column of a table's next definition. It takes NULL unless it is in the key.
#[derive(Clone, Debug)]
pub struct Successor {
    /// Its name.
    pub name: String,
    /// What it holds.
    pub column_type: ColumnType,
    /// Its place in the primary key.
    pub place_in_key: Option<usize>,
    /// The column whose values it keeps.
    pub former: Option<ColumnId>,
    /// Without one, the text of its value in the rows so far, or else NULL.
    pub backfill: Option<String>,
}

impl TableSpec {
    /// A new table.
    pub fn of_successors(name: TableName, columns: Vec<Successor>) -> Result<Self, String> {
        check_name(&name.table)?;
        let mut spec = Self::new(name, Vec::new());
        spec.take_successors(columns, 0, 0)?;
        spec.check().map(|()| spec)
    }

    fn take_successors(
        &mut self,
        successors: Vec<Successor>,
        first_new_id: u32,
        version: u32,
    ) -> Result<(), String> {
        let (mut columns, mut key, mut new_ids) = (Vec::new(), Vec::new(), first_new_id..);
        for Successor { name, column_type, place_in_key, former, backfill } in successors {
            check_column_name(&name)?;
            let mut column = match former.and_then(|id| self.column(id)) {
                Some(former) if !former.column_type.fits_in(&column_type) => {
                    return Err(format!("{name} would lose values"));
                }
                Some(former) => Column { name, column_type, ..former.clone() },
                None => {
                    let mut column = Column::new(
                        ColumnId(new_ids.next().unwrap_or(u32::MAX)),
                        name,
                        column_type,
                    );
                    (column.history.since, column.history.backfill) = (version, backfill);
                    column
                }
            };
            column.nullable = place_in_key.is_none();
            key.extend(place_in_key.map(|place| (place, column.id)));
            columns.push(column);
        }
        key.sort_by_key(|&(place, _)| place);
        let key = Key { columns: key.into_iter().map(|(_, id)| id).collect(), is_primary: true };
        (self.columns, self.layout.key) =
            (columns, Some(key).filter(|key| !key.columns.is_empty()));
        self.layout.buckets = self.layout.buckets.filter(|_| self.layout.is_keyed());
        Ok(())
    }
}

impl Table {
    /// The table with these columns, and its rows.
    pub fn succeeded_by(&self, columns: Vec<Successor>) -> Result<Self, String> {
        let mut next = Self { schema_version: self.schema_version + 1, ..self.clone() };
        next.spec.take_successors(columns, self.next_column_id(), next.schema_version)?;
        if self.spec.columns.iter().any(|column| next.spec.column(column.id).is_none()) {
            next.column_id_floor = self.next_column_id();
        }
        next.count_revisions(self);
        self.followed_by(next)
    }

    /// The table with these columns, for rows that replace all of its own. It is the same table if
    /// it has them already.
    pub fn replaced_by(&self, columns: Vec<Successor>) -> Result<Self, String> {
        let key = self.spec.layout.key.as_ref().map_or(&[][..], |key| &key.columns);
        let own =
            self.spec.columns.iter().map(|each| {
                (&each.name, &each.column_type, key.iter().position(|&id| id == each.id))
            });
        if own.eq(columns.iter().map(|each| (&each.name, &each.column_type, each.place_in_key))) {
            return Ok(self.clone());
        }
        self.succeeded_by(columns)
    }
}
