//! Spreading the home rails of a host's processes over equally near wires.

use crate::LocalRank;

/// Which of `wires` equally near wires is home to a process on socket number `socket` of `sockets`.
///
/// A process does not know whether its launcher placed ranks by block or in turn, so it does not
/// know its neighbours on the socket. Homes are dealt so as to be even in both cases: first to the
/// ranks that are on the socket either way, then to those that are there only by block, then only
/// in turn, and last to the rest, in case all ranks were packed onto one socket.
pub(super) fn choose(
    wires: usize,
    socket: usize,
    sockets: usize,
    local_rank: Option<LocalRank>,
) -> usize {
    let Some(local_rank) = local_rank else {
        return socket % wires;
    };
    let (rank, size) = (local_rank.rank() as usize, local_rank.size() as usize);
    let block_start = |socket: usize| socket * (size / sockets) + socket.min(size % sockets);
    let by_block = |rank: usize| (block_start(socket)..block_start(socket + 1)).contains(&rank);
    let in_turn = |rank: usize| rank % sockets == socket;

    // How many homes each wire has: if placed by block, if placed in turn, and if packed.
    let mut load = vec![[0u32; 3]; wires];
    for group in [(true, true), (true, false), (false, true), (false, false)] {
        for other in (0..size).filter(|&other| (by_block(other), in_turn(other)) == group) {
            let counts = [group.0, group.1, true].map(u32::from);
            let crowding = |&wire: &usize| [0, 1, 2].map(|case| load[wire][case] * counts[case]);
            let wire = (0..wires).min_by_key(crowding).unwrap_or(0);
            if other == rank {
                // Sockets that see the same wires go on where the one before left off.
                return (wire + block_start(socket)) % wires;
            }
            (0..3).for_each(|case| load[wire][case] += counts[case]);
        }
    }
    rank % wires
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spread(homes: impl Iterator<Item = usize>, wires: usize) -> usize {
        let mut load = vec![0usize; wires];
        homes.for_each(|wire| load[wire] += 1);
        load.iter().max().unwrap() - load.iter().min().unwrap()
    }

    #[test]
    fn homes_are_even_on_each_socket_and_over_the_host_under_both_placements() {
        for (sockets, wires, each) in
            (1..=4).flat_map(|s| (1..=5).flat_map(move |w| (1..=9).map(move |e| (s, w, e))))
        {
            let size = sockets * each;
            let placements: [&dyn Fn(usize) -> usize; 2] =
                [&|rank| rank / each, &|rank| rank % sockets];
            for socket_of in placements {
                let home = |rank| {
                    choose(
                        wires,
                        socket_of(rank),
                        sockets,
                        LocalRank::new(rank as u32, size as u32).ok(),
                    )
                };
                for socket in 0..sockets {
                    let homes = (0..size)
                        .filter(|&rank| socket_of(rank) == socket)
                        .map(home);
                    assert!(
                        spread(homes, wires) <= 1,
                        "{sockets} sockets, {wires} wires, {size} ranks"
                    );
                }
                if wires <= 2 || each % wires == 0 {
                    assert!(
                        spread((0..size).map(home), wires) <= 1,
                        "{sockets} sockets, {wires} wires, {size} ranks"
                    );
                }
            }
        }
    }

    #[test]
    fn ranks_packed_onto_one_socket_leave_no_wire_idle() {
        for wires in 1..=6 {
            let homes = (0..wires as u32)
                .map(|rank| choose(wires, 0, 2, LocalRank::new(rank, wires as u32).ok()));
            assert_eq!(spread(homes, wires), 0);
        }
    }
}
