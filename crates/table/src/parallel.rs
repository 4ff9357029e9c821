//! Work that blocks, on several threads.

use std::sync::Mutex;

use millrace_core::lock;
use millrace_machine::machine;

/// Uses this thread and others, up to `thread_count` in all and as far as they can be had. The
/// results are in the order of the items.
pub fn in_parallel<T: Send, R: Send>(
    items: Vec<T>,
    thread_count: usize,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let thread_count = if machine().has_threads() { thread_count } else { 1 };
    let helper_count = items.len().min(thread_count).saturating_sub(1);
    let queue = Mutex::new(items.into_iter().enumerate());
    let next = || lock(&queue).next();
    let drain = || std::iter::from_fn(next).map(|(at, item)| (at, work(item))).collect::<Vec<_>>();
    let mut results = std::thread::scope(|scope| {
        let spawn =
            |_| std::thread::Builder::new().name("helper".into()).spawn_scoped(scope, drain).ok();
        let helpers: Vec<_> = (0..helper_count).filter_map(spawn).collect();
        let mut results = drain();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}
