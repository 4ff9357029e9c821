//! Partial and conditional upserts, as whole rows.
//!
//! All of a window's steps are first played through on paper, noting for each key and column whose
//! value wins. So each stored file is read once for the conditions and once for the values that
//! stay, however the modes alternate.

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_select::interleave::interleave;
use foldhash::{HashMap, HashSet};
use millrace_decode::{WriteMode, without_views};
use millrace_schema::{Column, ColumnId, Table};

use super::lane::Step;
use crate::files::{Files, Location};
use crate::keys::{Bucket, KeyHash, comparable_rows};
use crate::reader::Reader;
use crate::{TableError, TableFolder};

/// Where a value is: an upsert, by its place among the window's upserts, and a row of that.
type Source = (u32, u32);
const STORED: Source = (u32::MAX, 0);

/// A number or a time, as bytes that compare as it does. The widest has 16, and one says NULL.
type Rank = [u8; 17];

fn ranks(values: &ArrayRef) -> Result<Vec<Rank>, TableError> {
    let rank = |bytes: &[u8]| std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0));
    Ok(comparable_rows(std::slice::from_ref(values))?.iter().map(|row| rank(row.data())).collect())
}

/// What has become of one key so far.
struct Draft {
    key: KeyHash,
    stored: Option<Location>,
    exists: bool,
    is_changed: bool,
}

/// A column that some step has as its condition.
struct Condition {
    place: usize,
    /// Of each draft.
    ranks: Vec<Rank>,
}

pub(super) struct Resolution<'a> {
    folder: &'a TableFolder,
    table: &'a Table,
    files: &'a Files,
    upserts: Vec<&'a RecordBatch>,
    drafts: Vec<Draft>,
    /// For each column, of each draft that has an upsert. Those come first.
    sources: Vec<Vec<Source>>,
}

impl<'a> Resolution<'a> {
    pub fn new(
        folder: &'a TableFolder,
        table: &'a Table,
        files: &'a Files,
        steps: &'a [Step],
        bucket: &Bucket<'_>,
    ) -> Result<Self, TableError> {
        let (mut drafts, mut by_key) = (Vec::new(), HashMap::default());
        let mut add_drafts = |of_upserts: bool| {
            let steps = steps.iter().filter(|step| step.rows().is_some() == of_upserts);
            for &key in steps.flat_map(Step::keys) {
                by_key.entry(key).or_insert_with(|| {
                    let stored = bucket.get(key);
                    drafts.push(Draft { key, stored, exists: stored.is_some(), is_changed: false });
                    drafts.len() - 1
                });
            }
            drafts.len()
        };
        let sources = vec![vec![STORED; add_drafts(true)]; table.spec.columns.len()];
        add_drafts(false);
        let mut resolution = Self { folder, table, files, upserts: Vec::new(), drafts, sources };
        let mut conditions = resolution.stored_conditions(steps)?;
        for step in steps {
            let drafts = step.keys().iter().map(|key| by_key[key]);
            match step {
                Step::Upsert { rows, mode, .. } => {
                    resolution.upsert(rows, mode, drafts, &mut conditions)?
                }
                _ => drafts.for_each(|draft| resolution.drafts[draft].exists = false),
            }
        }
        Ok(resolution)
    }

    fn stored_conditions(
        &self,
        steps: &[Step],
    ) -> Result<HashMap<ColumnId, Condition>, TableError> {
        let condition =
            |step: &Step| if let Step::Upsert { mode, .. } = step { mode.condition } else { None };
        let ids: HashSet<_> = steps.iter().filter_map(condition).collect();
        let mut conditions = HashMap::default();
        for (place, column) in
            self.table.spec.columns.iter().enumerate().filter(|(_, each)| ids.contains(&each.id))
        {
            let mut stored = vec![Rank::default(); self.sources[place].len()];
            self.read_stored(std::slice::from_ref(column), 0..stored.len(), |batch, drafts| {
                drafts
                    .iter()
                    .zip(ranks(batch.column(0))?)
                    .for_each(|(&draft, rank)| stored[draft] = rank);
                Ok(())
            })?;
            conditions.insert(column.id, Condition { place, ranks: stored });
        }
        Ok(conditions)
    }

    fn upsert(
        &mut self,
        rows: &'a RecordBatch,
        mode: &WriteMode,
        drafts: impl Iterator<Item = usize>,
        conditions: &mut HashMap<ColumnId, Condition>,
    ) -> Result<(), TableError> {
        let updated: Option<HashSet<_>> = mode.updated.as_ref().map(|ids| ids.iter().collect());
        let is_updated =
            |column: &Column| updated.as_ref().is_none_or(|ids| ids.contains(&column.id));
        let is_updated: Vec<_> = self.table.spec.columns.iter().map(is_updated).collect();
        let mut offers = Vec::new();
        for (&id, condition) in conditions {
            offers.push((
                ranks(rows.column(condition.place))?,
                mode.condition == Some(id),
                condition,
            ));
        }
        for (row, draft) in drafts.enumerate() {
            let Draft { exists, is_changed, .. } = &mut self.drafts[draft];
            let is_new = !std::mem::replace(exists, true);
            if !is_new
                && offers.iter().any(|(new, applies, old)| *applies && new[row] < old.ranks[draft])
            {
                continue;
            }
            *is_changed = true;
            for (sources, _) in
                self.sources.iter_mut().zip(&is_updated).filter(|(_, is_set)| is_new || **is_set)
            {
                sources[draft] = (self.upserts.len() as u32, row as u32);
            }
            for (new, _, old) in
                offers.iter_mut().filter(|(.., old)| is_new || is_updated[old.place])
            {
                old.ranks[draft] = new[row];
            }
        }
        self.upserts.push(rows);
        Ok(())
    }

    /// Visits the stored rows of those drafts that have one, a batch at a time, with whose they are.
    fn read_stored(
        &self,
        columns: &[Column],
        drafts: impl Iterator<Item = usize>,
        mut visit: impl FnMut(RecordBatch, &[usize]) -> Result<(), TableError>,
    ) -> Result<(), TableError> {
        let mut wanted: Vec<_> =
            drafts.filter_map(|draft| Some((self.drafts[draft].stored?, draft))).collect();
        wanted.sort_unstable_by_key(|(location, _)| location.sort_key());
        let reader = Reader::new(self.folder, columns, self.table.schema_version);
        for run in wanted.chunk_by(|(left, _), (right, _)| left.file == right.file) {
            let file = self.files.get(run[0].0.file).expect("the index names only live files");
            let mut drafts = run.iter().map(|&(_, draft)| draft);
            for batch in reader.rows_at(file, run.iter().map(|(location, _)| location.row))? {
                let batch = batch?;
                let drafts: Vec<_> = drafts.by_ref().take(batch.num_rows()).collect();
                visit(batch, &drafts)?;
            }
        }
        Ok(())
    }

    /// Gives steps that have the effect of the window, name each key once, and need no stored row.
    pub fn for_each_step(
        &self,
        mut visit: impl FnMut(Step) -> Result<(), TableError>,
    ) -> Result<(), TableError> {
        visit(Step::Delete(
            self.drafts.iter().filter(|draft| !draft.exists).map(|draft| draft.key).collect(),
        ))?;
        let changed = (0..self.drafts.len())
            .filter(|&at| self.drafts[at].exists && self.drafts[at].is_changed);
        let (updated, replaced): (Vec<_>, Vec<_>) =
            changed.partition(|&draft| self.sources.iter().any(|column| column[draft] == STORED));
        if !replaced.is_empty() {
            visit(self.assemble(&replaced, None)?)?;
        }
        self.read_stored(&self.table.spec.columns, updated.into_iter(), |stored, drafts| {
            visit(self.assemble(drafts, Some(&without_views(&stored)?))?)
        })
    }

    /// `stored` has a row for each of the drafts, if they need one.
    fn assemble(&self, drafts: &[usize], stored: Option<&RecordBatch>) -> Result<Step, TableError> {
        let mut arrays = Vec::new();
        for (place, sources) in self.sources.iter().enumerate() {
            let batches = self.upserts.iter().copied().chain(stored);
            let values: Vec<&dyn Array> =
                batches.map(|batch| batch.column(place).as_ref()).collect();
            let pick = |(at, &draft): (usize, &usize)| match sources[draft] {
                STORED => (self.upserts.len(), at),
                (upsert, row) => (upsert as usize, row as usize),
            };
            arrays.push(interleave(
                &values,
                &drafts.iter().enumerate().map(pick).collect::<Vec<_>>(),
            )?);
        }
        let rows = RecordBatch::try_new(self.upserts[0].schema(), arrays)?;
        let keys = drafts.iter().map(|&draft| self.drafts[draft].key).collect();
        Ok(Step::Upsert { rows, keys, mode: WriteMode::default() })
    }
}
