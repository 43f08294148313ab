//! One thread for each recorded thread. The runtime keeps the current device, context and default
//! stream for each thread, so each needs a real one.
//!
//! Only one thread plays at a time. It goes on until a call is another's, and then hands over the
//! player.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};

use super::pass::{Pause, Player};
use crate::prepare::Feed;
use crate::sys;

const FIRST_THREAD: u32 = 1;
/// Rust's exit code after a panic.
const PANICKED: i32 = 101;

#[derive(Debug, thiserror::Error)]
#[error("cannot start a thread: {0}")]
pub struct ThreadError(pub io::Error);

/// What the thread that is playing holds.
struct Turn {
    /// The player is never dropped, as the GPU may still be using its memory.
    player: &'static mut Player,
    feed: Feed,
    /// The inbox of each thread, by its recorded number. A thread ends when its inbox is dropped.
    inboxes: HashMap<u32, Sender<Box<Turn>>>,
}

/// Plays to the end, with the calling thread as the first recorded one.
pub fn run(player: Player, feed: Feed) -> ! {
    let (inbox, turns) = channel();
    let (player, inboxes) = (Box::leak(Box::new(player)), HashMap::from([(FIRST_THREAD, inbox)]));
    take_turn(FIRST_THREAD, Box::new(Turn { player, feed, inboxes }));
    serve(FIRST_THREAD, turns);
    sys::exit_now(PANICKED) // another thread has panicked, and dropped the turn
}

fn serve(thread: u32, turns: Receiver<Box<Turn>>) {
    turns.into_iter().for_each(|turn| take_turn(thread, turn));
}

fn take_turn(thread: u32, mut turn: Box<Turn>) {
    loop {
        match turn.player.play_on(thread, &mut turn.feed) {
            Pause::ThreadEnds(ended) => _ = turn.inboxes.remove(&ended),
            Pause::SwitchTo(next) => match turn.inbox_of(next) {
                Ok(inbox) => return drop(inbox.send(turn)),
                Err(error) => turn.player.journal().refuse(ThreadError(error)),
            },
        }
    }
}

impl Turn {
    /// Starts the thread if it is not running yet.
    fn inbox_of(&mut self, thread: u32) -> io::Result<Sender<Box<Self>>> {
        if let Some(inbox) = self.inboxes.get(&thread) {
            return Ok(inbox.clone());
        }
        let (inbox, turns) = channel();
        std::thread::Builder::new().stack_size(8 << 20).spawn(move || serve(thread, turns))?;
        self.inboxes.insert(thread, inbox.clone());
        Ok(inbox)
    }
}
