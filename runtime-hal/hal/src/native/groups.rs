//! One rank's channels and peers in a native module.

use crate::error::{Error, Result};
use collectives::{Channel, InFlight, Operation, Pattern};
use manifest::{
    Grouping, Kind, Manifest, ProcessGrid,
    native::{Route, Transfer},
};

pub struct Groups {
    pub grid: ProcessGrid,
    rank: usize,
    /// By grouping: the channel, and whether a listed group has this rank. One that is left out is alone in its own.
    channels: Vec<(Channel, bool)>,
}

impl Groups {
    /// Every rank of `world` must call this.
    pub fn new(world: &Channel, manifest: &Manifest) -> Result<Self> {
        let grid =
            manifest.grid.fit(world.size()).ok_or_else(|| Error::Module(format!("it needs {}", manifest.grid)))?;
        let join = |grouping: &Grouping| {
            if *grouping == Grouping::EVERYONE || manifest.collectives.is_empty() {
                return Ok((world.clone(), true));
            }
            let mut groups = grouping.expand(grid).into_iter().zip(0..);
            let place =
                groups.find_map(|(ranks, color)| Some((color, ranks.iter().position(|it| *it == world.position())?)));
            Ok((world.split(place.map(|it| it.0), place.map_or(0, |it| it.1 as i32))?, place.is_some()))
        };
        Ok(Self { grid, rank: world.position(), channels: manifest.groupings.iter().map(join).collect::<Result<_>>()? })
    }

    pub fn replica(&self) -> usize {
        self.rank / self.grid.partitions
    }

    pub fn partition(&self) -> usize {
        self.rank % self.grid.partitions
    }

    /// `None` on a rank that is left out. `location` is the op's.
    fn checked_root(&self, grouping: usize, root: i32, location: &str) -> Result<Option<usize>> {
        let (channel, is_member) = &self.channels[grouping];
        let place = || if location.is_empty() { String::new() } else { format!(" at {location}") };
        let refusal = || Error::Runtime(format!("the root is not a position in the group{}", place()));
        is_member
            .then(|| usize::try_from(root).ok().filter(|root| *root < channel.size()).ok_or_else(refusal))
            .transpose()
    }

    pub fn is_root(&self, grouping: usize, root: i32, location: &str) -> Result<bool> {
        Ok(self.checked_root(grouping, root, location)? == Some(self.channels[grouping].0.position()))
    }

    /// A rank that gets nothing gets zeros.
    ///
    /// # Safety
    /// If it `may_overlap`, the buffers must be as [`Channel::start`] asks.
    pub unsafe fn exchange(
        &self,
        transfer: &Transfer,
        root: Option<i32>,
        location: &str,
        (send, recv): (&[u8], &mut [u8]),
        may_overlap: bool,
    ) -> Result<Option<InFlight>> {
        let (channel, is_member) = &self.channels[transfer.grouping];
        let root = root.map(|root| self.checked_root(transfer.grouping, root, location)).transpose()?.flatten();
        if transfer.kind == Kind::Reduce {
            recv.fill(0);
        }
        let pattern = match &transfer.route {
            Some(route) => Some(self.peers(route)),
            None => Pattern::of(transfer.kind, transfer.reducer, root.unwrap_or(0)),
        };
        let pattern = pattern.ok_or_else(|| Error::Module("the module has a reduction without a reducer".into()))?;
        let operation = Operation { pattern, scalar: transfer.scalar, count: transfer.counts[1] };
        if may_overlap && *is_member && channel.gains_by_starting(&operation) {
            // SAFETY: guaranteed by the caller.
            return Ok(Some(unsafe { channel.start(&operation, send, recv)? }));
        }
        // One that is left out takes part alone, since GCL needs every rank.
        channel.run(&operation, send, recv)?;
        if !is_member {
            recv.fill(0);
        }
        Ok(None)
    }

    fn peers(&self, route: &Route) -> Pattern {
        let (own, apart) =
            if route.across_partitions { (self.partition(), 1) } else { (self.replica(), self.grid.partitions) };
        let rank = |id: usize| self.rank - own * apart + id * apart;
        Pattern::SendRecv {
            target: route.pairs.iter().find(|pair| route.sends && pair.0 == own).map(|pair| rank(pair.1)),
            source: route.pairs.iter().find(|pair| route.receives && pair.1 == own).map(|pair| rank(pair.0)),
        }
    }
}
