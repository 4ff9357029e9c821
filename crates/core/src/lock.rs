//! Locking without regard to poison.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic stops a node, and a client has none under a lock, so poison would protect nothing.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
