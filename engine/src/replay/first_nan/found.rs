//! What the search for a NaN found. These are the fields of `first_nan` in `hrr replay --json`.

use hrr_analysis::{BufferName, CallRef, Received, Typed};
use hrr_playback::Census;
use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct NanSearch {
    /// How many readbacks were read as floats, and how many of those by a guess at their type.
    pub readbacks_searched: u64,
    pub readbacks_guessed: u64,
    pub found: Option<FirstNan>,
    /// The earlier readbacks that hold a NaN or an infinity which is no fault.
    pub passed_over: Vec<PassedOver>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PassedOver {
    pub call: u64,
    pub reason: Harmless,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Harmless {
    /// It is minus infinity among finite numbers, or was put there as a constant.
    Mask,
    /// Nothing wrote those elements.
    Stale,
    /// It came from gradients in which a loss scaler looked for overflow.
    LossScaler,
}

#[derive(Clone, Debug, Serialize)]
pub struct FirstNan {
    pub readback: CallRef,
    pub result: Contents,
    /// Whether the recorded run read it back too, and not only the replay.
    #[serde(rename = "recorded")]
    pub is_recorded: bool,
    /// `None` if the replay did not give a NaN there, or it could not be followed back.
    pub origin: Option<Origin>,
    #[serde(rename = "reproduced")]
    pub is_reproduced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum OriginKind {
    /// A kernel computed it.
    Launch,
    /// A copy or a fill brought it.
    Upload,
    /// A collective or a receive brought it, and what this rank sent was finite.
    Peer,
    /// It was there when the capture window opened.
    Window,
    /// It was there when this work began, and no work that was given the buffer had put it there.
    Unseen,
}

#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    pub kind: OriginKind,
    pub by: CallRef,
    pub output: Contents,
    /// What the other buffers of floats held as the launch began, and the output if it may be read.
    pub inputs: Vec<Contents>,
    /// How many of its buffers are of no known type, and so were not looked at.
    pub untyped_buffers: u64,
    /// The software GPU's words for the instruction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instruction: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer: Option<Peer>,
}

impl Origin {
    /// The call after which the output holds the value.
    pub fn last_call(&self) -> u64 {
        self.peer.as_ref().map_or(self.by.call, |it| it.record)
    }
}

/// Where a value that came from another rank is from. Ranks are those of the communicator.
#[derive(Clone, Debug, Serialize)]
pub struct Peer {
    pub communicator_size: u32,
    /// Set if only one rank can have sent it.
    pub rank: Option<u32>,
    /// The ranks of the set that had made a NaN of their own before they took part.
    pub origins: Vec<PeerOrigin>,
    #[serde(skip)]
    pub received: Received,
    /// The record of the received data, which comes after the operation's call.
    #[serde(skip)]
    pub record: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct PeerOrigin {
    pub rank: u32,
    pub path: String,
    pub by: CallRef,
}

/// What a buffer of floats holds.
#[derive(Clone, Debug, Serialize)]
pub struct Contents {
    pub buffer: Option<BufferName>,
    #[serde(flatten)]
    pub typed: Typed,
    /// In the order of memory, if a framework has told it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shape: Option<Vec<u64>>,
    pub elements: u64,
    pub nans: u64,
    pub plus_infinities: u64,
    pub minus_infinities: u64,
    /// The least and the greatest finite number.
    pub finite: Option<[f64; 2]>,
    /// For an input with minus infinity, the work that put that there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infinity_from: Option<CallRef>,
}

impl Contents {
    pub(super) fn new(typed: Typed, bytes: u64, census: Census) -> Self {
        let Census { nans, plus_infinities, minus_infinities, finite, .. } = census;
        let elements = bytes / typed.element.width() as u64;
        let (buffer, shape, infinity_from) = Default::default();
        Self {
            buffer,
            typed,
            shape,
            elements,
            nans,
            plus_infinities,
            minus_infinities,
            finite,
            infinity_from,
        }
    }
}
