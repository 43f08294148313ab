//! A bar for the passes that are running, shown if standard error is a terminal.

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

    pub fn is_shown(&self) -> bool {
        !self.0.is_hidden()
    }

    /// Takes the calls done and in all, for each pass.
    pub fn show(&self, passes: impl Iterator<Item = [u64; 2]>) {
        let [done, all] = passes.fold([0; 2], |sum, own| [sum[0] + own[0], sum[1] + own[1]]);
        if all > 0 {
            self.0.set_length(all);
            self.0.set_position(done);
        }
    }
}
