//! Work that several tests need, done once in a run.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

pub struct Memo<T>(Mutex<BTreeMap<String, Arc<OnceLock<T>>>>);

impl<T: Clone> Memo<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// If `make` fails, the next test that asks tries again, and so fails by itself.
    pub fn get(&self, key: String, make: impl FnOnce() -> T) -> T {
        let slot = self.0.lock().unwrap().entry(key).or_default().clone();
        slot.get_or_init(make).clone()
    }
}
