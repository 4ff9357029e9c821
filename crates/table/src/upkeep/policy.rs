//! Which files are worth rewriting. Every function takes the files of one partition, oldest first.

use std::cmp::Reverse;

use crate::files::LiveFile;
use crate::writer::{FILE_ROWS_MAX, FILE_SIZE_MAX};

/// So many files of like size become one. A row is thus rewritten at most five times on its way to
/// a file that is large enough, and a partition has at most 75 that are not.
const FAN_IN: usize = 16;
/// A partition that gets no more writes is tidied if it has so many small files.
const QUIET_FAN_IN: usize = 4;
/// Fewer masked rows are not worth a commit, while more are coming.
const MASKED_ROWS_MIN: u64 = 16 << 10;

/// The files that are to become one.
pub(super) type Group = Vec<LiveFile>;

fn is_small(file: &LiveFile) -> bool {
    file.live_rows() < FILE_ROWS_MAX / 2 && file.live_size() < FILE_SIZE_MAX / 4
}

fn is_mostly_masked(file: &LiveFile) -> bool {
    2 * file.mask.len() >= file.rows
}

fn size_class(file: &LiveFile) -> u32 {
    file.live_rows().max(1).ilog(FAN_IN as u64)
}

/// Divides items, in order, into runs whose rows and size fit in one file.
fn fill<T>(items: impl IntoIterator<Item = T>, weigh: impl Fn(&T) -> (u64, u64)) -> Vec<Vec<T>> {
    let (mut runs, mut rows, mut size) = (Vec::<Vec<T>>::new(), 0, 0);
    for item in items {
        let weight = weigh(&item);
        (rows, size) = (rows + weight.0, size + weight.1);
        match runs.last_mut() {
            Some(run) if rows <= FILE_ROWS_MAX && size <= FILE_SIZE_MAX => run.push(item),
            _ => {
                (rows, size) = weight;
                runs.push(vec![item]);
            }
        }
    }
    runs
}

pub(crate) fn pack<'a>(files: impl IntoIterator<Item = &'a LiveFile>) -> Vec<Group> {
    fill(files.into_iter().cloned(), |file| (file.live_rows(), file.live_size()))
}

/// Divides groups, in order, among chores that each have about the work of one large file.
pub(super) fn bundle(groups: impl IntoIterator<Item = Group>) -> Vec<Vec<Group>> {
    fill(groups, |group| {
        (group.iter().map(LiveFile::live_rows).sum(), group.iter().map(LiveFile::live_size).sum())
    })
}

fn first_group(files: Vec<&LiveFile>) -> Option<Group> {
    pack(files).into_iter().next()
}

fn gains(group: &Group) -> bool {
    group.len() > 1 || !group[0].mask.is_empty()
}

/// The next routine compaction, the one that gains most for its cost.
pub(super) fn next_compaction(files: &[&LiveFile], is_quiet: bool) -> Option<Group> {
    let those = |test: &dyn Fn(&LiveFile) -> bool| {
        files.iter().copied().filter(|file| test(file)).collect::<Vec<_>>()
    };
    let (mut masked, small) = (those(&is_mostly_masked), those(&is_small));
    let masked_rows: u64 = masked.iter().map(|file| file.mask.len()).sum();
    if masked_rows >= MASKED_ROWS_MIN || (is_quiet && !masked.is_empty()) {
        masked.sort_by_key(|file| Reverse(file.mask.len() * 1024 / file.rows.max(1)));
        return first_group(masked);
    }
    if is_quiet && small.len() >= QUIET_FAN_IN {
        return first_group(small).filter(gains);
    }
    let classes = 0..=small.iter().map(|file| size_class(file)).max()?;
    let mut by_class =
        classes.map(|class| those(&|file| is_small(file) && size_class(file) == class));
    by_class.find(|class| class.len() >= FAN_IN).and_then(first_group).filter(gains)
}

/// All that `OPTIMIZE` rewrites: afterwards no file has a mask, and few are small.
pub(super) fn full_compaction(files: &[&LiveFile]) -> Vec<Group> {
    let mut groups =
        pack(files.iter().copied().filter(|file| is_small(file) || !file.mask.is_empty()));
    groups.retain(gains);
    groups
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Add, FileStats};

    fn file(number: usize, rows: u64) -> LiveFile {
        LiveFile::new(Add::new(number.to_string(), 2000 + 14 * rows, &FileStats::default()), rows)
    }

    #[test]
    fn small_files_stay_few_and_rows_are_rewritten_few_times_at_any_rate() {
        for (rows_per_commit, commits) in [(1, 100_000), (300, 20_000), (100_000, 1000)] {
            let (mut files, mut rewritten, mut most) = (Vec::new(), 0, 0);
            for commit in 0..commits {
                files.push(file(commit, rows_per_commit));
                while let Some(group) = next_compaction(&files.iter().collect::<Vec<_>>(), false) {
                    let rows = group.iter().map(|each| each.rows).sum();
                    files.retain(|each| group.iter().all(|input| input.add.path != each.add.path));
                    files.push(file(commits + rewritten as usize, rows));
                    rewritten += rows;
                }
                most = most.max(files.iter().filter(|each| is_small(each)).count());
            }
            assert!(most <= 75, "{most} small files");
            assert!(rewritten <= 5 * rows_per_commit * commits as u64);
        }
    }
}
