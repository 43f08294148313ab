//! A bar for the passes that are running, shown if standard error is a terminal.

use hrr_playback::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Bar(ProgressBar);

impl Bar {
    /// It is cleared when it is dropped.
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "hrr: {wide_bar} {human_pos} of {human_len} calls, {elapsed}",
        );
        let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&self, passes: impl Iterator<Item = Progress>) {
        let add = |[done, all]: [u64; 2], own: Progress| [done + own.call, all + own.last_call];
        let [done, all] = passes.fold([0; 2], add);
        if all > 0 {
            self.0.set_length(all);
            self.0.set_position(done);
        }
    }
}
