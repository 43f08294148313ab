//! Follows a NaN that a rank received to the ranks of its set that made one.

use super::found::{Origin, OriginKind, PeerOrigin};
use crate::error::Result;
use crate::files::Member;
use crate::replay::report::Replayed;

fn origin(outcome: &mut Result<Replayed>) -> Option<&mut Origin> {
    outcome.as_mut().ok()?.report.first_nan.as_mut()?.found.as_mut()?.origin.as_mut()
}

pub fn follow_to_peers(members: &[Member], outcomes: &mut [Result<Replayed>]) -> Result<()> {
    let own = |(member, outcome)| {
        Some((member, origin(outcome).filter(|it| it.kind != OriginKind::Peer)?.by.clone()))
    };
    let makers: Vec<(&Member, _)> = members.iter().zip(&mut *outcomes).filter_map(own).collect();
    for peer in outcomes.iter_mut().filter_map(|it| origin(it)?.peer.as_mut()) {
        for (Member { path, trace, .. }, by) in &makers {
            let part = hrr_analysis::collective_call(trace, &peer.received)?;
            let is_source = |(call, rank): &(u64, u32)| {
                by.call < *call && peer.rank.is_none_or(|it| it == *rank)
            };
            if let Some((_, rank)) = part.filter(is_source) {
                peer.origins.push(PeerOrigin {
                    rank,
                    path: path.to_string_lossy().into(),
                    by: by.clone(),
                });
            }
        }
    }
    Ok(())
}
