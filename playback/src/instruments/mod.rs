pub mod faults;
pub mod observer;
pub mod replacement;
pub mod snapshots;
pub mod timing;
