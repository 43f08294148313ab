//! The threads that stand for the recorded ones. The runtime keeps the current device, context and
//! default stream for each thread, so each needs a real one.
//!
//! One plays at a time. It goes on until a call is another's, and then hands over the player.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::player::pass::{Player, Turn};
use crate::prepare::feed::Feed;
use crate::protocol::journal::Event;
use crate::sys;

const FIRST: u32 = 1;
/// As after any panic.
const PANICKED: i32 = 101;

struct Baton {
    /// It is never dropped: the GPU may still be using its memory.
    player: &'static mut Player<'static>,
    feed: Feed,
    threads: HashMap<u32, Sender<Box<Baton>>>,
}

/// Plays to the end, with this thread as the first recorded one.
pub fn run(player: Player<'static>, feed: Feed) -> ! {
    let (own, inbox) = channel();
    let (player, threads) = (Box::leak(Box::new(player)), HashMap::from([(FIRST, own)]));
    take_turn(FIRST, Box::new(Baton { player, feed, threads }));
    serve(FIRST, inbox);
    sys::exit_now(PANICKED) // the baton is lost
}

fn serve(thread: u32, inbox: Receiver<Box<Baton>>) {
    inbox.into_iter().for_each(|baton| take_turn(thread, baton));
}

fn take_turn(thread: u32, mut baton: Box<Baton>) {
    let last = loop {
        match baton.player.play_on(thread, &mut baton.feed) {
            Turn::Ends(ended) => _ = baton.threads.remove(&ended),
            Turn::Over(event) => break event,
            Turn::GoesTo(next) => match baton.way_to(next) {
                Ok(way) => return drop(way.send(baton)),
                Err(error) => break Event::Refused(format!("cannot start a thread: {error}")),
            },
        }
    };
    baton.player.checker.end(&last)
}

impl Baton {
    fn way_to(&mut self, thread: u32) -> io::Result<Sender<Box<Self>>> {
        if let Some(way) = self.threads.get(&thread) {
            return Ok(way.clone());
        }
        let (way, inbox) = channel();
        std::thread::Builder::new().stack_size(8 << 20).spawn(move || serve(thread, inbox))?;
        self.threads.insert(thread, way.clone());
        Ok(way)
    }
}
