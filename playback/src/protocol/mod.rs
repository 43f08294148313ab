pub mod group;
pub mod journal;
pub mod tally;
