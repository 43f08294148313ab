//! What earlier calls made, as far as later ones need it to be understood.

use std::collections::HashMap;

use hrr_api::{Memory, Ranges};
use parking_lot::RwLock;

use crate::kernels::Kernels;

#[derive(Default)]
pub struct Knowledge {
    pub memory: RwLock<Ranges<Memory>>,
    /// The size of each registered variable.
    pub variables: RwLock<HashMap<u64, u64>>,
    pub kernels: Kernels,
}
