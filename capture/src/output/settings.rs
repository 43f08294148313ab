//! What `hrr capture` asked for, which it passes on in the environment.

use std::path::PathBuf;
use std::sync::OnceLock;

use hrr_format::run::{
    ALL_CODE, AMD_OUTPUT_VARIABLE, BACKTRACES, CHECKPOINTS, DIGESTS_ONLY, EXTRAS_VARIABLE,
    FOLDER_VARIABLE, MAX_SIZE_VARIABLE, OUTPUT_CLAIM, OUTPUT_VARIABLE, RANKS_VARIABLE,
    RUN_VARIABLE, Rank, Ranks, SIGNALS, WINDOW_VARIABLE, Window,
};

pub struct Settings {
    /// What the traces of all processes in the run have in common.
    pub run_id: String,
    pub output: Option<PathBuf>,
    /// The library was preloaded with no `hrr capture`. The output is then a folder.
    pub is_preloaded_by_hand: bool,
    pub window: Option<Window>,
    pub max_size: Option<u64>,
    pub digests_only: bool,
    pub backtraces: bool,
    pub checkpoints: bool,
    pub all_code: bool,
    pub rank: Option<Rank>,
    /// `--ranks` leaves this process out, so its runtime is not even hooked.
    pub keeps_only_collectives: bool,
    /// The run's own folder, which exists until `hrr capture` ends.
    pub(super) folder: Option<PathBuf>,
}

/// The settings are read when the program starts, as it may clear its environment later. That is
/// in capture's constructor, unless another library's constructor needs them first.
#[inline]
pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| crate::sys::process::preserving_errno(Settings::from_environment))
}

impl Settings {
    fn from_environment() -> Self {
        let run = std::env::var(RUN_VARIABLE).unwrap_or_default();
        let extras = std::env::var(EXTRAS_VARIABLE).unwrap_or_default();
        let output = std::env::var_os(OUTPUT_VARIABLE).map(PathBuf::from);
        let named = std::env::var_os(AMD_OUTPUT_VARIABLE)
            .filter(|name| output.is_none() && !name.as_encoded_bytes().trim_ascii().is_empty());
        let by_hand = named.and_then(|name| std::path::absolute(name).ok());
        let rank = Rank::of_this_process();
        let chosen = std::env::var(RANKS_VARIABLE).ok().and_then(|text| Ranks::parse(&text));
        let is_chosen = chosen.is_none_or(|it| it.keeps(rank.map(|rank| rank.number)));
        let window = std::env::var(WINDOW_VARIABLE).ok().filter(|_| is_chosen);
        Self {
            run_id: run.trim_end_matches(DIGESTS_ONLY).into(),
            is_preloaded_by_hand: by_hand.is_some(),
            output: output.or(by_hand),
            window: window.and_then(|text| Window::parse(&text)),
            max_size: std::env::var(MAX_SIZE_VARIABLE).ok().and_then(|bytes| bytes.parse().ok()),
            digests_only: run.ends_with(DIGESTS_ONLY),
            backtraces: extras.contains(BACKTRACES) && is_chosen,
            checkpoints: extras.contains(CHECKPOINTS),
            all_code: extras.contains(ALL_CODE),
            rank,
            keeps_only_collectives: !is_chosen,
            folder: std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from),
        }
    }

    /// Claims the output file itself for this process. At most one process of a run succeeds.
    pub(super) fn claim_output(&self) -> bool {
        self.folder
            .as_ref()
            .is_some_and(|folder| std::fs::remove_file(folder.join(OUTPUT_CLAIM)).is_ok())
    }

    /// The file that grows by a byte for each signal that is to open or close the window.
    pub fn signals_file(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.join(SIGNALS))
    }

    /// Whether `hrr capture` is still there to end this process's trace.
    pub fn is_supervised(&self) -> bool {
        self.folder.as_ref().is_some_and(|folder| folder.exists())
    }
}
