//! Start-up: from what is on disk to the state that each thread begins with.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

use millrace_core::{Change, DatabaseId, LabelStore, SlotMap, Stamp, TableId, WriterStore};
use millrace_machine::machine;
use millrace_schema::Table;
use millrace_storage::Place;
use millrace_table::in_parallel;
use millrace_wal::{Archive, Disk, Folder, LogError, Positions, SegmentId};

use crate::catalog::{CatalogStore, Entry};
use crate::cluster::{IDENTITY_FILE, Role};
use crate::entries::{Entries, EntryFolder, Kind};
use crate::messages::CatalogChange;
use crate::runtime::clock::{Clock, wall_time};
use crate::runtime::threads::Alarm;
use crate::shard::TransactionSeed;
use crate::sink::{Committer, Part, Store};
use crate::{Config, NodeError};

/// Tables are opened so many at a time, since that mostly waits for the warehouse.
const OPENERS_MAX: usize = 8;

pub(crate) type LogDisk = Arc<dyn Disk + Send + Sync>;

pub(crate) struct Recovered {
    pub clock: Clock,
    pub archive: Archive<LogDisk>,
    pub coordinator: CoordinatorSeed,
    pub shards: Vec<ShardSeed>,
}

pub(crate) struct CoordinatorSeed {
    pub store: CatalogStore,
    pub databases: Vec<(String, DatabaseId)>,
    pub tables: Vec<TableSeed>,
}

pub(crate) struct TableSeed {
    pub table: Arc<Table>,
    /// `None` if the table cannot be opened just now.
    pub committer: Option<Box<dyn Committer>>,
    /// The oldest transaction with a write that is still to be published.
    pub unfinished: Option<Stamp>,
}

pub(crate) struct ShardSeed {
    pub catalog: Vec<CatalogChange>,
    pub labels: LabelStore,
    /// Acknowledged writes to publish. Those of one table are in stamp order.
    pub backlog: Vec<(TableId, Change)>,
    pub transactions: Vec<TransactionSeed>,
    pub writers: WriterStore,
    pub first_segment: SegmentId,
}

/// Keeps other nodes out of the data folder for as long as the file is open.
pub(crate) fn lock_data_folder(data_dir: &Path) -> Result<File, NodeError> {
    // Other users may read the tables in it.
    Place::local(std::path::absolute(data_dir)?).create_folder()?;
    let path = data_dir.join("lock");
    let named =
        |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", path.display()));
    let file = File::create(&path).map_err(named)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(NodeError::DataFolderInUse(data_dir.into())),
        Err(TryLockError::Error(error)) => Err(named(error).into()),
    }
}

fn own_catalog(config: &Config, has_log: bool, alarm: &Alarm) -> Result<EntryFolder, NodeError> {
    let path = config.data_dir.join(Kind::Catalog.name());
    if Place::local(config.data_dir.join(IDENTITY_FILE)).exists()? {
        return Err(NodeError::Config(format!(
            "{} is the data folder of a cluster's node; give --coordinator or --etcd",
            config.data_dir.display()
        )));
    } else if has_log && !machine().is_folder(&path) {
        // Without this check, the records of every table would pass for those of dropped ones.
        return Err(io::Error::other(format!("{} is missing", path.display())).into());
    }
    Ok(EntryFolder { folder: Folder::create(&path)?, alarm: alarm.clone() })
}

pub(crate) fn recover(
    config: &Config,
    role: &Role,
    slots: SlotMap,
    tables: Arc<Store>,
    alarm: &Alarm,
) -> Result<Recovered, NodeError> {
    let log: LogDisk = match role {
        Role::Owner(ownership) => ownership.log.clone(),
        _ => Arc::new(Folder::create(&config.log_folder())?),
    };
    let has_log = !log.list()?.is_empty();
    let entries: Arc<dyn Entries> = match role {
        Role::Alone => Arc::new(own_catalog(config, has_log, alarm)?),
        Role::Member(membership) => membership.first_catalog(),
        Role::Owner(ownership) => ownership.entries(Kind::Catalog, alarm),
    };
    let store = CatalogStore { entries, tables, alarm: alarm.clone(), leftovers: Arc::default() };
    let entries = store.load()?;
    if !has_log && !entries.is_empty() {
        return Err(config.log_error(LogError::Missing("every file".into())));
    }
    let (mut databases, mut tables) = (Vec::new(), Vec::new());
    for entry in entries {
        match entry {
            Entry::Database { name, id } => databases.push((name, id)),
            Entry::Table(table) => tables.push(table),
            Entry::Doomed(_) | Entry::Renaming { .. } => {}
        }
    }
    if role.node().is_some() {
        store.tables.spool.remove_all_but(tables.iter().map(|table| table.id))?;
    }
    let open = |table: Arc<Table>| {
        let committer = store.tables.sink.open(&table).ok();
        TableSeed { table, committer, unfinished: None }
    };
    // Building an index of keys takes memory beside it, and threads of its own.
    let (keyed, others) = tables.into_iter().partition(|table| table.spec.layout.is_keyed());
    let tables =
        [(keyed, 1), (others, OPENERS_MAX)].map(|(all, count)| in_parallel(all, count, open));
    let coordinator =
        CoordinatorSeed { tables: tables.into_iter().flatten().collect(), store, databases };
    let recovered =
        recover_log(config, slots, log, coordinator).map_err(|cause| config.log_error(cause))?;
    let transactions = recovered.shards.iter().flat_map(|shard| &shard.transactions);
    // Its commit is one write to the log.
    match transactions.map(|seed| 2 * seed.staged_size()).max() {
        Some(size) if size > config.segment_size() => Err(NodeError::Config(format!(
            "log.segment_mib must be at least {} until the open and prepared transactions are decided",
            size.div_ceil(1 << 20)
        ))),
        _ => Ok(recovered),
    }
}

fn recover_log(
    config: &Config,
    slots: SlotMap,
    log: LogDisk,
    mut coordinator: CoordinatorSeed,
) -> Result<Recovered, LogError> {
    let position = |seed: &TableSeed| {
        seed.committer.as_ref().map_or(Stamp::ZERO, |each| each.summary().position)
    };
    let positions: Positions =
        coordinator.tables.iter().map(|seed| (seed.table.id, position(seed))).collect();
    let mut archive = Archive::open(log, config.segment_size(), config.label_limits())?;
    archive.recover(&positions, wall_time())?;
    let clock =
        Clock::starting_after(positions.values().copied().fold(archive.stamp_floor(), Stamp::max));

    let writers = archive.read_writers()?;
    let mut shards: Vec<_> = (0..slots.shards())
        .map(|index| shard_seed(config, slots, index, &coordinator, &writers))
        .collect();
    for (mark, stamp) in writers.iter() {
        shards[slots.owner(mark.writer.slot())].writers.insert(mark, stamp);
    }
    let now = clock.now();
    let forgotten = archive
        .read_labels(|label| shards[slots.owner(label.key.slot())].labels.insert(label, now))?;
    if let Some(stamp) = forgotten {
        shards.iter_mut().for_each(|shard| shard.labels.note_forgotten(stamp));
    }

    let mut records = archive.read_unpublished(&positions)?;
    let mut staged = HashMap::<_, Vec<_>>::new();
    for record in records.iter().filter(|record| record.change.content.is_staged()) {
        staged.entry(record.table).or_default().push(record.change.content.bytes().clone());
    }
    let undecided = records.extract_if(.., |record| record.txn.is_some()).collect();
    for seed in TransactionSeed::gather(undecided).map_err(io::Error::from)? {
        shards[slots.owner(seed.id.slot())].transactions.push(seed);
    }
    let mut unpublished = HashMap::<_, Vec<_>>::new();
    records
        .into_iter()
        .for_each(|record| unpublished.entry(record.table).or_default().push(record));
    for seed in &mut coordinator.tables {
        let records = unpublished.remove(&seed.table.id).unwrap_or_default();
        seed.unfinished = records.iter().map(|record| record.txn_opened).min();
        remove_orphans(
            &coordinator.store.tables,
            seed,
            &staged.remove(&seed.table.id).unwrap_or_default(),
        );
        if !records.is_empty() {
            tracing::info!(table = %seed.table.spec.name, writes = records.len(), "replaying the log");
        }
        // Dealt out, so that a stalled table takes no more of any shard than it had before.
        // A transaction's records share a stamp, and stay together and in order.
        let writes = records.chunk_by(|left, right| left.change.stamp == right.change.stamp);
        for (index, write) in writes.enumerate() {
            let changes = write.iter().map(|record| (record.table, record.change.clone()));
            shards[index % slots.shards()].backlog.extend(changes);
        }
    }
    archive.start_streams(
        &shards.iter().map(|shard| shard.first_segment.stream).collect::<Vec<_>>(),
    )?;
    Ok(Recovered { clock, archive, coordinator, shards })
}

fn shard_seed(
    config: &Config,
    slots: SlotMap,
    index: usize,
    catalog: &CoordinatorSeed,
    writers: &WriterStore,
) -> ShardSeed {
    let databases =
        catalog.databases.iter().map(|(name, id)| CatalogChange::AddDatabase(name.clone(), *id));
    let tables = catalog.tables.iter().map(|seed| CatalogChange::AddTable(seed.table.clone()));
    let (high, low) = machine().new_id().as_u64_pair();
    ShardSeed {
        catalog: databases.chain(tables).collect(),
        labels: LabelStore::new(config.label_limits(), slots, index),
        backlog: Vec::new(),
        transactions: Vec::new(),
        writers: WriterStore::new(
            config.label_limits().retention,
            WriterStore::COUNT_MAX.div_ceil(slots.shards()),
            writers.forgotten_through(),
        ),
        first_segment: SegmentId { stream: high ^ low, sequence: 0 },
    }
}

fn remove_orphans(store: &Store, seed: &mut TableSeed, staged: &[Part]) {
    let _ = store.prepare_for_loads(&seed.table);
    let Some(committer) = &mut seed.committer else { return };
    if let Err(error) = store.remove_orphans(&mut **committer, &seed.table, staged) {
        tracing::warn!(table = %seed.table.spec.name, %error, "cannot look for files that were never committed");
    }
}
