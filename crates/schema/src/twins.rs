//! Keeps a table's definition in step with that of its twin at another site.
//!
//! Whole definitions are merged, rather than statements replayed, so that a repeat or an echo
//! changes nothing. Columns are paired by name when they first meet, and by identity from then on.
//! Types only widen, and for all else the higher revision wins.

use std::collections::{HashMap, HashSet};

use millrace_core::Origin;

use crate::column::FormerColumn;
use crate::{Column, ColumnHistory, ColumnId, DefaultValue, Table, TableSpec};

/// A table, with what other sites know it by.
#[derive(Clone, Copy)]
pub struct Twin<'a> {
    /// Its definition.
    pub table: &'a Table,
    /// Its identity.
    pub origin: Origin,
}

impl Column {
    fn aliases(&self, origin: Origin) -> impl Iterator<Item = (Origin, ColumnId)> {
        self.history.twins.iter().copied().chain([(origin, self.id)])
    }

    fn follow(&mut self, theirs: &Self, here: Origin, there: Origin) -> Result<(), String> {
        let (own, other) = (&self.column_type, &theirs.column_type);
        if own.fits_in(other) {
            self.column_type = other.clone();
        } else if !other.fits_in(own) {
            return Err(format!("{} is {own} there, and {other} here", theirs.name));
        }
        self.nullable |= theirs.nullable;
        let revision = theirs.history.revision;
        if revision > 0 && (revision, &theirs.name) > (self.history.revision, &self.name) {
            (self.name, self.history.revision) = (theirs.name.clone(), revision);
            (self.default, self.comment) = (theirs.default.clone(), theirs.comment.clone());
        }
        self.history.twins.extend(theirs.aliases(there).filter(|&(origin, _)| origin != here));
        Ok(())
    }

    /// Its value in rows from a table that lacks it.
    fn filler(&self) -> Option<String> {
        self.history.backfill.clone().or_else(|| match &self.default {
            Some(DefaultValue::Literal(text)) => Some(text.clone()),
            _ => None,
        })
    }
}

impl TableSpec {
    /// That of a new twin. Its partitions are dropped when this table's are.
    pub fn for_twin(&self) -> Self {
        let mut spec = self.clone();
        spec.columns.iter_mut().for_each(|column| column.history = ColumnHistory::default());
        spec.properties.keep_all_partitions();
        spec
    }
}

impl Twin<'_> {
    /// For each of its columns, the place of the source's that it is known to be.
    fn pairs(&self, source: Twin<'_>) -> Vec<Option<usize>> {
        let columns = source.table.spec.columns.iter().enumerate();
        let places: HashMap<_, _> = columns
            .flat_map(|(place, column)| {
                column.aliases(source.origin).map(move |alias| (alias, place))
            })
            .collect();
        let place = |own: &Column| own.aliases(self.origin).find_map(|alias| places.get(&alias));
        self.table.spec.columns.iter().map(|own| place(own).copied()).collect()
    }

    /// Whether the two have met, directly or through a third.
    pub fn knows(&self, source: Twin<'_>) -> bool {
        self.pairs(source).iter().any(Option::is_some)
    }

    /// The table with the source's changes, but for its name. Messages are for the source's site.
    pub fn following(&self, source: Twin<'_>) -> Result<Table, String> {
        let (before, theirs) = (self.table, &source.table.spec.columns);
        let mut next = Table { schema_version: before.schema_version + 1, ..before.clone() };
        let (mut paired, ids_end) = (HashMap::new(), source.table.next_column_id());
        let (layout, mut columns) = (&before.spec.layout, Vec::new());
        let circle: HashSet<_> =
            theirs.iter().flat_map(|each| each.aliases(source.origin)).map(|(of, _)| of).collect();
        let mut known = before.spec.columns.iter().flat_map(|each| &each.history.twins);
        if let Some((former, _)) = known.find(|(of, _)| of.is_renumbered_as(source.origin)) {
            return Err(format!(
                "it has this table's rows from when the cluster id was {}",
                former.cluster_id()
            ));
        }
        for (mut own, place) in
            std::mem::take(&mut next.spec.columns).into_iter().zip(self.pairs(source))
        {
            let was_theirs =
                own.history.twins.iter().any(|&(of, id)| of == source.origin && id.0 < ids_end);
            if let Some(column) = place.map(|place| &theirs[place]) {
                own.follow(column, self.origin, source.origin)?;
                paired.insert(column.id, own.id);
            } else if was_theirs && !layout.is_in_key(own.id) && !layout.is_partitioned_by(own.id) {
                own.history.twins.retain(|(of, _)| !circle.contains(of));
                if own.history.twins.is_empty() {
                    next.column_id_floor = next.column_id_floor.max(own.id.0 + 1);
                    continue;
                }
                // An unrelated source still fills it.
                own.nullable |= own.filler().is_none();
            }
            columns.push(own);
        }
        next.spec.columns = columns;
        self.meet_new_columns(&mut next, source, &mut paired)?;
        next.check_takes_rows_of(source.table, &paired)?;
        if source.table.outranks(before) {
            (next.revision, next.spec.comment) =
                (source.table.revision, source.table.spec.comment.clone());
            let places: HashMap<_, _> =
                theirs.iter().filter_map(|each| paired.get(&each.id)).zip(0..).collect();
            next.spec.columns.sort_by_key(|own| places.get(&own.id).copied().unwrap_or(usize::MAX));
        }
        before.followed_by(next)
    }

    /// `paired` leads from the source's ids to those of `next`.
    fn meet_new_columns(
        &self,
        next: &mut Table,
        source: Twin<'_>,
        paired: &mut HashMap<ColumnId, ColumnId>,
    ) -> Result<(), String> {
        let (mut taken, mut previous) = (paired.values().copied().collect::<HashSet<_>>(), None);
        for theirs in &source.table.spec.columns {
            let was_dropped_here = theirs.history.twins.iter().any(|&(of, _)| of == self.origin);
            if !paired.contains_key(&theirs.id) && !was_dropped_here {
                let namesake = next
                    .spec
                    .place_of(&theirs.name)
                    .ok()
                    .filter(|&place| !taken.contains(&next.spec.columns[place].id));
                let place = namesake.unwrap_or_else(|| next.insert_twin(theirs, previous));
                let own = &mut next.spec.columns[place];
                own.follow(theirs, self.origin, source.origin)?;
                paired.insert(theirs.id, own.id);
                taken.insert(own.id);
            }
            previous = paired.get(&theirs.id).copied().or(previous);
        }
        Ok(())
    }

    /// Its columns, with the history by which they are read from the source's files.
    pub fn columns_in_files_of(&self, source: Twin<'_>) -> Vec<Column> {
        let column = |(own, place): (&Column, Option<usize>)| {
            let history = match place.map(|place| source.table.spec.columns[place].clone()) {
                Some(Column { name, column_type, mut history, .. }) => {
                    history.earlier.push(FormerColumn { until: u32::MAX, name, column_type });
                    history
                }
                None => {
                    ColumnHistory { since: u32::MAX, backfill: own.filler(), ..Default::default() }
                }
            };
            Column { history, ..own.clone() }
        };
        self.table.spec.columns.iter().zip(self.pairs(source)).map(column).collect()
    }
}

impl Table {
    /// Whether its name, comment and order of columns are to replace those of its twin.
    pub fn outranks(&self, twin: &Self) -> bool {
        (self.revision, &self.spec.name) > (twin.revision, &twin.spec.name)
    }

    /// Returns its place.
    fn insert_twin(&mut self, theirs: &Column, after: Option<ColumnId>) -> usize {
        let (id, backfill) = (ColumnId(self.next_column_id()), theirs.history.backfill.clone());
        let nullable = theirs.nullable || backfill.is_none();
        let history = ColumnHistory { since: self.schema_version, backfill, ..Default::default() };
        let before = self.spec.columns.iter().position(|column| Some(column.id) == after);
        let place = before.map_or(0, |before| before + 1);
        self.spec.columns.insert(place, Column { id, nullable, history, ..theirs.clone() });
        place
    }

    fn check_takes_rows_of(
        &self,
        source: &Self,
        paired: &HashMap<ColumnId, ColumnId>,
    ) -> Result<(), String> {
        let own_id = |id: ColumnId| paired.get(&id).copied();
        let (own, theirs, taken) =
            (&self.spec, &source.spec, paired.values().collect::<HashSet<_>>());
        let lacks_value =
            |each: &&Column| !taken.contains(&each.id) && !each.nullable && each.filler().is_none();
        let partitioning =
            theirs.layout.partitioning.iter().map(|field| (own_id(field.column), field.period));
        if !theirs
            .key_columns()
            .map(|each| own_id(each.id))
            .eq(own.key_columns().map(|each| Some(each.id)))
        {
            Err("it has another key".into())
        } else if !partitioning.eq(own
            .layout
            .partitioning
            .iter()
            .map(|field| (Some(field.column), field.period)))
        {
            Err("it has another PARTITION BY".into())
        } else if let Some(column) = own.columns.iter().find(lacks_value) {
            Err(format!("it needs a value for {}", column.name))
        } else {
            Ok(())
        }
    }

    /// For changes that are made here, since `before`.
    pub(crate) fn count_revisions(&mut self, before: &Self) {
        let former: HashMap<_, _> =
            before.spec.columns.iter().enumerate().map(|each| (each.1.id, each)).collect();
        let mut places = Vec::new();
        for column in &mut self.spec.columns {
            if let Some(&(place, former)) = former.get(&column.id) {
                column.history.revision += u32::from(column != former);
                places.push(place);
            }
        }
        self.revision += u32::from(!places.is_sorted() || self.spec.comment != before.spec.comment);
    }
}

#[cfg(test)]
mod tests {
    use millrace_core::{DatabaseId, TableId};

    use super::*;
    use crate::{Statement, parse};

    fn table(definition: &str) -> Table {
        let statement = parse(&format!("CREATE TABLE d.t {definition}"), None).unwrap().remove(0);
        let Statement::CreateTable { spec, .. } = statement else { unreachable!() };
        Table::new(TableId::NONE, DatabaseId(Default::default()), spec)
    }

    fn altered(table: &Table, clause: &str) -> Result<Table, String> {
        let statement = parse(&format!("ALTER TABLE d.t {clause}"), None).unwrap().remove(0);
        let Statement::AlterTable { alterations, .. } = statement else { unreachable!() };
        table.altered(&alterations, "")
    }

    fn twin(table: &Table, site: usize) -> Twin<'_> {
        Twin { table, origin: Origin::new(site as u16, TableId::from_u128(site as u128)) }
    }

    #[test]
    fn three_sites_end_with_one_sites_changes_however_late_they_hear_of_them() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut sites = [(); 3].map(|()| table("(k INT, a INT, b INT) PRIMARY KEY(k)"));
            let edges: Vec<_> =
                (0..9).map(|at| (at / 3, at % 3)).filter(|(from, to)| from != to).collect();
            let settle = |sites: &mut [Table; 3]| {
                for &(from, to) in edges.iter().cycle().take(4 * edges.len()) {
                    sites[to] = twin(&sites[to], to).following(twin(&sites[from], from)).unwrap();
                }
            };
            settle(&mut sites);
            let mut on_the_way = vec![None; edges.len()];
            for step in 0..40 {
                let name =
                    sites[0].spec.columns[random.usize(..sites[0].spec.columns.len())].name.clone();
                let clause = match random.u8(..12) {
                    0 => format!("ADD c{step} INT NOT NULL DEFAULT 1 AFTER {name}"),
                    1 => format!("DROP {name}"),
                    2 => format!("RENAME COLUMN {name} TO r{step}"),
                    3 => format!("MODIFY {name} BIGINT DEFAULT {step}"),
                    _ => {
                        let edge = random.usize(..edges.len());
                        let (from, to) = edges[edge];
                        if let Some(old) = on_the_way[edge].replace(sites[from].clone()) {
                            sites[to] = twin(&sites[to], to).following(twin(&old, from)).unwrap();
                        }
                        continue;
                    }
                };
                sites[0] = altered(&sites[0], &clause).unwrap_or(sites[0].clone());
            }
            let columns = |table: &Table| {
                table.spec.columns.iter().map(Column::to_string).collect::<HashSet<_>>()
            };
            let wanted = columns(&sites[0]);
            settle(&mut sites);
            let settled = sites.clone();
            settle(&mut sites);
            assert_eq!(sites, settled, "seed {seed}");
            assert!(sites.iter().all(|site| columns(site) == wanted), "seed {seed}");
        }
    }

    #[test]
    fn a_column_stays_until_every_source_has_dropped_it() {
        let mut sources = [(); 2].map(|()| table("(k INT, v INT NOT NULL)"));
        let mut target = table("(k INT)");
        for (dropper, expected) in [(None, 2), (Some(0), 2), (Some(1), 1)] {
            dropper
                .into_iter()
                .for_each(|site: usize| sources[site] = altered(&sources[site], "DROP v").unwrap());
            for (site, source) in sources.iter().enumerate() {
                target = twin(&target, 2).following(twin(source, site)).unwrap();
            }
            assert_eq!((target.spec.columns.len(), target.next_column_id()), (expected, 2));
        }
    }

    #[test]
    fn a_table_that_cannot_hold_the_rows_says_why() {
        let source = table("(k INT, v DATE) PRIMARY KEY(k)");
        for (definition, cause) in [
            ("(k INT, v DATE)", "it has another key"),
            ("(k INT, v INT) PRIMARY KEY(k)", "v is INT there, and DATE here"),
            ("(k INT, v DATE) PRIMARY KEY(k) PARTITION BY (v)", "it has another PARTITION BY"),
            ("(k INT, w INT NOT NULL) PRIMARY KEY(k)", "it needs a value for w"),
        ] {
            assert_eq!(twin(&table(definition), 1).following(twin(&source, 0)), Err(cause.into()));
        }
    }
}
