//! Caches work that several tests need, so that it is done once in a run of the tests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

pub struct Memo<T>(Mutex<BTreeMap<String, Arc<OnceLock<T>>>>);

impl<T: Clone> Memo<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Returns the value for `key`, and calls `make` if there is none yet. If `make` panics, the
    /// next test that asks calls it again, and so fails with a message of its own.
    pub fn get(&self, key: String, make: impl FnOnce() -> T) -> T {
        let slot = self.0.lock().unwrap().entry(key).or_default().clone();
        slot.get_or_init(make).clone()
    }
}
