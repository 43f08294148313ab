pub mod limits;
pub mod notes;
pub mod stacks;
pub mod value;
