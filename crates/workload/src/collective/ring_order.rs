//! The order in which one ring visits the members of a group.

use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum RingOrder {
    /// Each member is followed by the one that is `stride` places after it, so the ring looks the same from every
    /// member.
    Stride { members: u32, stride: u32 },
    /// The ring visits the members in the order of a list.
    Listed {
        members: Arc<[u32]>,
        /// The place of each member in that list.
        positions: Arc<[u32]>,
    },
}

impl RingOrder {
    /// The stride must have no factor in common with the number of members, or the ring would miss some of them.
    pub fn with_stride(members: u32, stride: u32) -> Self {
        Self::Stride { members, stride }
    }

    /// Makes the ring that visits the members in this order, which has each of them once.
    pub fn listed(members: &[u32]) -> Self {
        let mut positions = vec![0; members.len()];
        for (position, &member) in (0..).zip(members) {
            positions[member as usize] = position;
        }
        Self::Listed { members: members.into(), positions: positions.into() }
    }

    /// Returns the member to which `member` sends.
    #[inline]
    pub fn next(&self, member: u32) -> u32 {
        match self {
            &Self::Stride { members, stride } => (member + stride).checked_sub(members).unwrap_or(member + stride),
            Self::Listed { members, positions } => {
                *members.get(positions[member as usize] as usize + 1).unwrap_or(&members[0])
            }
        }
    }

    /// Returns the member that is `hops` back along the ring from `member`.
    #[inline]
    pub fn behind(&self, member: u32, hops: u32) -> u32 {
        match self {
            &Self::Stride { members, stride } => (member + hops * (members - stride)) % members,
            Self::Listed { members, positions } => {
                let count = members.len() as u32;
                members[((positions[member as usize] + hops * (count - 1)) % count) as usize]
            }
        }
    }
}
