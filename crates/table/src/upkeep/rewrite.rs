//! Copies the live rows of some files into one, beside the commits, and puts that in their place.

use std::sync::Arc;

use millrace_schema::Table;
use roaring::RoaringBitmap;

use super::Pacer;
use crate::files::{Files, LiveFile, Location, NewFile};
use crate::keys::{KeyHash, KeyIndex, hashes_of};
use crate::reader::Reader;
use crate::writer::FileWriter;
use crate::{TableError, TableFolder};

pub(crate) struct Rewrite {
    pub folder: TableFolder,
    /// What the new file is to go by.
    pub table: Arc<Table>,
    /// The schema version of the inputs.
    pub version: u32,
    /// Of one partition and origin, as they were when this was planned. The encodings will suit the first.
    pub inputs: Vec<LiveFile>,
}

pub(crate) struct Rewritten {
    pub plan: Rewrite,
    /// `None` if there were no rows.
    pub output: Option<NewFile>,
    /// Of its rows. Empty for an append table, and where the index will be built anew anyway.
    keys: Vec<KeyHash>,
}

impl Rewrite {
    /// Whether it converts rows to another schema version.
    pub fn is_conversion(&self) -> bool {
        self.version < self.table.oldest_compatible_version
    }

    pub fn run(self, pacer: &mut Pacer<'_>) -> Result<Rewritten, TableError> {
        let (spec, mut writer, mut keys) = (&self.table.spec, None, Vec::new());
        let reader = Reader::new(&self.folder, &spec.columns, self.version);
        for file in &self.inputs {
            for batch in reader.live_rows(file)? {
                let batch = batch?;
                if batch.num_rows() > 0 {
                    let partition = || file.add.partition().map(str::to_owned);
                    let writer = match &mut writer {
                        Some(writer) => writer,
                        none => none.insert(FileWriter::new(&self.folder, &batch, partition())?),
                    };
                    writer.write(&batch)?;
                }
                if spec.layout.is_keyed() && !self.is_conversion() {
                    keys.extend(hashes_of(spec, &batch)?);
                }
                pacer.step()?;
            }
        }
        let mut output = writer.map(FileWriter::finish).transpose()?;
        if let Some(file) = &mut output {
            Arc::make_mut(&mut file.contents.add).set_origin(self.inputs[0].add.origin());
        }
        Ok(Rewritten { output, keys, plan: self })
    }
}

impl Rewritten {
    /// Replaces the inputs. Rows that have left them since the plan are masked in the output.
    pub fn install(self, files: &mut Files, index: &mut KeyIndex) {
        let (mut mask, mut start, mut replaced) = (RoaringBitmap::new(), 0, Vec::new());
        for before in &self.plan.inputs {
            let end = start + before.live_rows() as u32;
            match files.find(before) {
                Some((id, now)) if before.mask.is_subset(&now.mask) => {
                    mask.extend(renumbered(&before.mask, &now.mask).map(|row| start + row));
                    replaced.push(id);
                }
                // It is gone or, if another program has restored rows, stays as it is.
                _ => drop(mask.insert_range(start..end)),
            }
            start = end;
        }
        if replaced.is_empty() {
            return;
        }
        replaced.into_iter().for_each(|id| drop(files.remove(id)));
        let (Some(output), file) = (self.output, files.new_id()) else { return };
        files.add(file, output);
        files.mask(file, &mask);
        if !self.keys.is_empty() {
            let live = (0..).zip(self.keys).filter(|&(row, _)| !mask.contains(row));
            index.whole().insert_all(live.map(|(row, key)| (key, Location { file, row })), drop);
        }
    }
}

/// The rows that `now` masks and `before` did not, numbered among those that were live before.
fn renumbered(before: &RoaringBitmap, now: &RoaringBitmap) -> impl Iterator<Item = u32> {
    let (mut earlier, mut skipped) = (before.iter().peekable(), 0);
    now.iter().filter_map(move |row| {
        let was_masked = earlier.next_if_eq(&row).is_some();
        skipped += u32::from(was_masked);
        (!was_masked).then(|| row - skipped)
    })
}
