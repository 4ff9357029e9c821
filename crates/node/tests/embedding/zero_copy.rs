//! A bulk Arrow append, followed by the allocator and by its addresses.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use millrace_node::Node;
use millrace_node::client::{Ack, Rows};

use crate::memory_sink::{Conduct, MemorySink};
use crate::{Scene, client_of};

/// Less than any one buffer of the batch, so a copy of any would be seen.
const LARGE: usize = 64 << 10;

static IS_WATCHING: AtomicBool = AtomicBool::new(false);
static SMALL_TOTAL: AtomicUsize = AtomicUsize::new(0);
/// Address and layout.
static LARGE_ONES: Mutex<Vec<(usize, Layout)>> = Mutex::new(Vec::new());

struct Watcher;

#[global_allocator]
static ALLOCATOR: Watcher = Watcher;

#[expect(unsafe_code)]
// SAFETY: all memory comes from the system's allocator, and goes back to it, with its own layout.
unsafe impl GlobalAlloc for Watcher {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises about `layout` are passed on.
        let address = unsafe { System.alloc(layout) };
        match IS_WATCHING.load(SeqCst) {
            // The list's own allocations are small, so they do not come here with the lock held.
            true if layout.size() >= LARGE => {
                LARGE_ONES.lock().unwrap().push((address.addr(), layout))
            }
            true => _ = SMALL_TOTAL.fetch_add(layout.size(), SeqCst),
            false => {}
        }
        address
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: `alloc` got it from the system's allocator with this layout.
        unsafe { System.dealloc(address, layout) }
    }
}

fn batch(rows: i64) -> RecordBatch {
    let texts = StringArray::from_iter_values((0..rows).map(|id| format!("text of row {id:08}")));
    let columns: [(_, ArrayRef); 2] =
        [("id", Arc::new(Int64Array::from_iter_values(0..rows))), ("text", Arc::new(texts))];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Appends a batch, and returns the large allocations other than the receive buffer.
fn others_than_the_receive_buffer(conduct: Conduct, rows: i64) -> Vec<Layout> {
    let (mut scene, sink) = (Scene::new(), MemorySink::new(conduct));
    scene.config.shards = Some(2);
    let node = Node::start_with_sink(&scene.config, sink.clone()).unwrap();
    let (client, sent) = (client_of(&node), batch(rows));
    client.write("db.t", Rows::arrow(&batch(1000)).unwrap(), Ack::Visible).unwrap();
    // The log's next segments are prepared meanwhile.
    std::thread::sleep(std::time::Duration::from_millis(500));
    sink.contents().batches.clear();

    let payload = Rows::arrow(&sent).unwrap();
    SMALL_TOTAL.store(0, SeqCst);
    IS_WATCHING.store(true, SeqCst);
    client.write("db.t", payload, Ack::Visible).unwrap();
    IS_WATCHING.store(false, SeqCst);
    let mut large = std::mem::take(&mut *LARGE_ONES.lock().unwrap());
    let small_total = SMALL_TOTAL.load(SeqCst);
    assert!(small_total < 4 * rows as usize, "{small_total} bytes could hide a copy in pieces");

    // The socket is read into the first, before anything else can happen.
    let (start, layout) = large.remove(0);
    let mut offset = 0;
    for received in &sink.contents().batches {
        assert_eq!(received.columns(), sent.slice(offset, received.num_rows()).columns());
        offset += received.num_rows();
        for buffer in
            received.columns().iter().flat_map(|column| column.to_data().buffers().to_vec())
        {
            assert!((start..start + layout.size()).contains(&buffer.as_ptr().addr()));
        }
    }
    assert_eq!(offset, sent.num_rows());
    large.into_iter().map(|(_, layout)| layout).collect()
}

#[test]
fn a_logged_append_is_copied_only_into_the_logs_aligned_buffer() {
    for conduct in [Conduct::KeepsStagedBatches, Conduct::Good] {
        let others = others_than_the_receive_buffer(conduct, 100_000);
        assert!(
            matches!(others[..], [log] if log.align() >= 512 && log.size() % 4096 == 0),
            "{others:?}"
        );
    }
}

#[test]
fn an_append_too_large_for_the_log_is_not_copied_at_all() {
    assert_eq!(others_than_the_receive_buffer(Conduct::KeepsStagedBatches, 600_000), []);
}
