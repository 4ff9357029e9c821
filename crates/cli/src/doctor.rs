//! `millrace doctor`: whether this machine, as this user finds it, can run a node.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::ensure;
use millrace_node::{Config, allowed_cpus, check_io_uring};
use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};

use crate::grid::say;
use crate::process::raise_limits;
use crate::serve::Home;

const KERNEL_MIN: [u32; 2] = [5, 8];
const LOCKED_MEMORY_PER_SHARD: u64 = 512 << 10;
/// Besides connections.
const OTHER_FILES: u64 = 1024;
const BLOCK_SIZE: usize = 4096;
const SYNC_COUNT: usize = 200;
const SYNCING_TIME_MAX: Duration = Duration::from_secs(2);
const SLOW_SYNC: Duration = Duration::from_millis(5);
/// tmpfs and ramfs, as `statfs` names them.
const MEMORY_FILE_SYSTEMS: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// The last two have their fix.
enum Verdict {
    Ok,
    Warning(String),
    Failure(String),
}

/// What was found, and what to make of it.
type Finding = (String, Verdict);

fn warn_unless(is_fine: bool, fix: impl Into<String>) -> Verdict {
    if is_fine { Verdict::Ok } else { Verdict::Warning(fix.into()) }
}

fn fail_unless(is_fine: bool, fix: impl Into<String>) -> Verdict {
    if is_fine { Verdict::Ok } else { Verdict::Failure(fix.into()) }
}

fn kernel() -> Finding {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    (release, fail_unless(version[..] >= KERNEL_MIN[..], "install Linux 5.8 or later"))
}

fn io_uring() -> Finding {
    match check_io_uring() {
        Ok(()) => ("allowed".into(), Verdict::Ok),
        Err(error) => ("not usable".into(), Verdict::Failure(error.to_string())),
    }
}

fn locked_memory(shards: usize) -> Finding {
    let (limit, wanted) =
        (getrlimit(Resource::Memlock).current, shards as u64 * LOCKED_MEMORY_PER_SHARD);
    let fix = format!(
        "raise it to {} KiB, by `ulimit -l`, systemd's LimitMEMLOCK or Docker's --ulimit memlock",
        wanted >> 10
    );
    match limit {
        None => ("unlimited".into(), Verdict::Ok),
        Some(bytes @ ..LOCKED_MEMORY_PER_SHARD) => {
            (format!("{} KiB", bytes >> 10), Verdict::Failure(fix))
        }
        Some(bytes) => (format!("{} KiB", bytes >> 10), warn_unless(bytes >= wanted, fix)),
    }
}

fn open_files(config: &Config) -> Finding {
    let (limit, wanted) = (
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        config.connections_max as u64 + OTHER_FILES,
    );
    let fix = format!(
        "raise it to {wanted}, by `ulimit -n` or systemd's LimitNOFILE, or lower connections_max"
    );
    (limit.to_string(), warn_unless(limit >= wanted, fix))
}

/// Those of a block at a time, written over as the log writes them, shortest first.
fn time_syncs(folder: &Path) -> io::Result<Vec<Duration>> {
    let trial = tempfile::Builder::new().prefix(".millrace-doctor-").tempfile_in(folder)?;
    trial.as_file().write_all_at(&vec![0; SYNC_COUNT * BLOCK_SIZE], 0)?;
    trial.as_file().sync_all()?;
    let flags = (OFlags::DIRECT | OFlags::DSYNC).bits() as i32;
    let file = File::options().write(true).custom_flags(flags).open(trial.path())?;
    let (buffer, started, mut times) = (vec![1; 2 * BLOCK_SIZE], Instant::now(), Vec::new());
    let block = &buffer[buffer.as_ptr().align_offset(BLOCK_SIZE)..][..BLOCK_SIZE];
    while times.len() < SYNC_COUNT && started.elapsed() < SYNCING_TIME_MAX {
        let began = Instant::now();
        file.write_all_at(block, (times.len() * BLOCK_SIZE) as u64)?;
        times.push(began.elapsed());
    }
    times.sort();
    Ok(times)
}

fn disk(data_dir: &Path) -> io::Result<Vec<(&'static str, Finding)>> {
    let data_dir = std::path::absolute(data_dir)?;
    let folder = data_dir.ancestors().find(|each| each.is_dir()).unwrap_or(&data_dir);
    let failure = |name, error: io::Error, fix: &str| {
        vec![(name, (format!("{}: {error}", folder.display()), Verdict::Failure(fix.into())))]
    };
    let times = match time_syncs(folder) {
        Ok(times) => times,
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            return Ok(failure("O_DIRECT", error, "put --data-dir on ext4 or XFS"));
        }
        Err(error) => {
            return Ok(failure("Data folder", error, "give this user the folder, and room in it"));
        }
    };
    let is_memory = MEMORY_FILE_SYSTEMS.contains(&(rustix::fs::statfs(folder)?.f_type as u32));
    let [median, p99] = [50, 99].map(|percent| times[times.len() * percent / 100]);
    let in_memory = "it is in memory, where nothing is durable; put --data-dir on a disk";
    let slow =
        "every write waits for this; put --data-dir on a local SSD with power-loss protection";
    Ok(vec![
        ("Data folder", (folder.display().to_string(), fail_unless(!is_memory, in_memory))),
        ("O_DIRECT", ("supported".into(), Verdict::Ok)),
        (
            "Sync time",
            (format!("median {median:.2?}, p99 {p99:.2?}"), warn_unless(median < SLOW_SYNC, slow)),
        ),
    ])
}

pub fn run(home: &Home) -> anyhow::Result<()> {
    let config = home.config()?;
    raise_limits();
    let shards = config.shards.unwrap_or(allowed_cpus()?.len());
    let mut findings = vec![
        ("Kernel", kernel()),
        ("io_uring", io_uring()),
        ("Locked memory", locked_memory(shards)),
        ("Open files", open_files(&config)),
    ];
    findings.extend(disk(&config.data_dir)?);
    for (name, (found, verdict)) in &findings {
        let (mark, fix) = match verdict {
            Verdict::Ok => ("ok", None),
            Verdict::Warning(fix) => ("WARNING", Some(fix)),
            Verdict::Failure(fix) => ("FAILED", Some(fix)),
        };
        say(format_args!("{mark:8} {name}: {found}"))?;
        fix.map_or(Ok(()), |fix| say(format_args!("{:8} Fix: {fix}", "")))?;
    }
    let has_failure =
        findings.iter().any(|(_, (_, verdict))| matches!(verdict, Verdict::Failure(_)));
    ensure!(!has_failure, "a node would not start here, or would not be safe");
    Ok(())
}
