//! Appends that a cluster's nodes write by themselves, and that its leader commits together.

use std::sync::Arc;

use millrace_core::{NodeId, Stamp};
use millrace_schema::Table;
use serde::{Deserialize, Serialize};

use crate::delta::Operation;
use crate::files::Files;
use crate::keys::KeyIndex;
use crate::merge::Merge;
use crate::{Add, DeltaTable, Mutation, TableError, TableFolder};

/// One batch of one node.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    /// Where the node takes its position in the table to be.
    pub from: Stamp,
    /// Where it is afterwards.
    pub to: Stamp,
    /// Each with the schema version of its files.
    pub parts: Vec<(u32, String)>,
}

/// Writes the appends of a table with partitions to durable files, without committing them.
pub fn write_part<E: From<TableError>>(
    folder: &TableFolder,
    table: &Table,
    mut appends: impl Iterator<Item = Result<Mutation, E>>,
) -> Result<Vec<Add>, E> {
    let (mut files, mut index, mut adds) = (Files::default(), KeyIndex::default(), Vec::new());
    let mut merge = Merge::new(folder, table, &mut files, &mut index, 1);
    appends.try_for_each(|append| Ok::<_, E>(merge.push(append?)?))?;
    merge.finish()?;
    folder.sync("")?;
    let written = files.settle(|_, file| adds.extend(file.map(|file| Add::clone(&file.add))));
    written.into_iter().for_each(|file| drop(file.keep()));
    Ok(adds)
}

impl DeltaTable {
    /// Makes one version of the offers that are new. Returns for each whether the table has it now,
    /// or `None` if the owner must first convert the table's files to its definition.
    pub fn commit_offers(
        &mut self,
        table: &Arc<Table>,
        offers: &[(NodeId, &Offer)],
    ) -> Result<Option<Vec<Result<(), TableError>>>, TableError> {
        self.refresh(table)?;
        if self.log.schema_version() < table.oldest_compatible_version {
            return Ok(None);
        }
        let (first_new, mut outdated) = (self.log.files.new_id(), Vec::new());
        let (mut verdicts, mut latest) = (Vec::new(), None);
        for &(node, offer) in offers {
            let parts = self.new_parts(node, offer);
            if let Ok(Some(parts)) = &parts {
                for (version, adds) in parts {
                    self.add_staged(table, adds.clone(), *version, &mut outdated)?;
                }
                self.log.set_position_of(node, offer.to);
                latest = latest.max(Some(offer.to));
            }
            verdicts.push(parts.map(drop));
        }
        if let Some(stamp) = latest {
            self.note_own_files_after(first_new);
            self.pass_stamp(stamp);
            self.commit_files(table, Operation::Append, None)?;
            self.log.folder.discard_all(outdated);
        }
        Ok(Some(verdicts))
    }

    /// `None` if the table has the offer's rows.
    fn new_parts(&self, node: NodeId, offer: &Offer) -> Result<Option<Parts>, TableError> {
        let position = self.log.position_of(node);
        if position >= offer.to {
            return Ok(None);
        } else if position != offer.from {
            let cause = "it has taken another of this node's batches meanwhile";
            return Err(TableError::unusable(&self.log.folder.path(""), cause));
        }
        let files =
            |(version, part): &(u32, String)| Ok((*version, self.files_of_part(part.as_bytes())?));
        offer.parts.iter().map(files).collect::<Result<_, _>>().map(Some)
    }
}

/// The files of each part, with their schema version.
type Parts = Vec<(u32, Vec<Add>)>;
