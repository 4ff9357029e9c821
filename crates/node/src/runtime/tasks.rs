//! The tasks of one executor, all of which end with it.
//!
//! glommio leaks a task that is still waiting when its executor ends, with every socket, file and
//! reference that the task holds. So each is woken at the end, and drops its work.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Poll, Waker};

#[derive(Default)]
struct Tasks {
    /// Of the tasks that wait, by their places.
    wakers: Vec<Option<Waker>>,
    free_places: Vec<usize>,
    is_ending: bool,
    first_panic: Option<Box<dyn Any + Send>>,
    supervisor: Option<Waker>,
}

thread_local! {
    static TASKS: RefCell<Tasks> = RefCell::default();
}

fn end_all() {
    let wakers: Vec<_> = TASKS.with_borrow_mut(|tasks| {
        tasks.is_ending = true;
        tasks.wakers.iter().flatten().chain(&tasks.supervisor).cloned().collect()
    });
    wakers.into_iter().for_each(Waker::wake);
}

fn enter(waker: &Waker) -> usize {
    TASKS.with_borrow_mut(|tasks| {
        let place = tasks.free_places.pop().unwrap_or_else(|| {
            tasks.wakers.push(None);
            tasks.wakers.len() - 1
        });
        tasks.wakers[place] = Some(waker.clone());
        place
    })
}

fn leave(place: usize) {
    let supervisor = TASKS.with_borrow_mut(|tasks| {
        tasks.wakers[place] = None;
        tasks.free_places.push(place);
        tasks.supervisor.take_if(|_| tasks.is_ending)
    });
    supervisor.into_iter().for_each(Waker::wake);
}

/// `task`, until it ends or the executor does. Its panic ends the executor.
pub(super) fn supervised(task: impl Future<Output = ()>) -> impl Future<Output = ()> {
    let (mut task, mut place) = (Some(Box::pin(task)), None);
    poll_fn(move |context| {
        let place = *place.get_or_insert_with(|| enter(context.waker()));
        let step = catch_unwind(AssertUnwindSafe(|| {
            let running = task.as_mut().filter(|_| !TASKS.with_borrow(|tasks| tasks.is_ending));
            let step = running.map_or(Poll::Ready(()), |task| task.as_mut().poll(context));
            step.map(|()| task = None)
        }));
        match step {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(())) => {}
            Err(panic) => {
                TASKS.with_borrow_mut(|tasks| _ = tasks.first_panic.get_or_insert(panic));
                end_all();
            }
        }
        leave(place);
        Poll::Ready(())
    })
}

/// Runs a task on this thread's executor.
///
/// It gets no handle: glommio may free a task that has one while another thread still drops its
/// waker.
pub(crate) fn spawn(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(supervised(task)).detach();
}

/// Runs `main`, and then ends all other tasks. Returns the first panic of any.
pub(super) async fn supervise(main: impl Future<Output = ()> + 'static) -> std::thread::Result<()> {
    spawn(async {
        main.await;
        end_all();
    });
    poll_fn(|context| {
        TASKS.with_borrow_mut(|tasks| {
            if tasks.is_ending && tasks.free_places.len() == tasks.wakers.len() {
                return Poll::Ready(std::mem::take(tasks).first_panic.map_or(Ok(()), Err));
            }
            tasks.supervisor = Some(context.waker().clone());
            Poll::Pending
        })
    })
    .await
}
