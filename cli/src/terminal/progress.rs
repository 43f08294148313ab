//! A bar for the passes that are running, shown if standard error is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Bar(ProgressBar);

impl Bar {
    /// The bar is cleared when it is dropped.
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "hrr: {wide_bar} {human_pos} of {human_len} calls, {elapsed}",
        );
        let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, done: u64, total: u64) {
        if total > 0 {
            self.0.set_length(total);
            self.0.set_position(done);
        }
    }
}
