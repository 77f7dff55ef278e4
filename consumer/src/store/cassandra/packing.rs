//! Packs partitions' rows into unlogged batches. The server's CPU is the limit, and it pays mostly by request and by
//! partition, so fewer and fuller requests are the gain.

use std::ops::Range;

/// The server logs a warning for a batch of several partitions above either of these.
const SHARED_PARTITIONS: usize = 10;
const SHARED_BYTES: usize = 5 << 10;
/// It sets no such limit for a batch of one partition.
const LONE_BYTES: usize = 128 << 10;

/// The rows of one request, as ranges of indexes, each within one partition.
pub type Request = Vec<Range<usize>>;

/// Only partitions with equal `replicas` share a request, so that no node has to forward rows that it does not own.
pub fn pack<R: PartialEq>(
    partitions: impl Iterator<Item = (Range<usize>, R)>,
    row_bytes: impl Fn(usize) -> usize,
) -> Vec<Request> {
    let mut requests = Vec::new();
    let (mut shared, mut shared_bytes, mut shared_replicas) = (Request::new(), 0, None);
    for (rows, replicas) in partitions {
        let (mut start, mut bytes) = (rows.start, 0);
        for row in rows.clone() {
            if bytes >= LONE_BYTES {
                requests.push(vec![start..row; 1]);
                (start, bytes) = (row, 0);
            }
            bytes += row_bytes(row);
        }
        if bytes > SHARED_BYTES {
            requests.push(vec![start..rows.end; 1]);
            continue;
        }
        let fits = shared.len() < SHARED_PARTITIONS && shared_bytes + bytes <= SHARED_BYTES;
        if !fits || shared_replicas.as_ref() != Some(&replicas) {
            requests.extend(Some(std::mem::take(&mut shared)).filter(|request| !request.is_empty()));
            (shared_bytes, shared_replicas) = (0, Some(replicas));
        }
        shared.push(start..rows.end);
        shared_bytes += bytes;
    }
    requests.extend(Some(shared).filter(|request| !request.is_empty()));
    requests
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_row_is_sent_once_within_the_servers_limits() {
        let mut rng = StdRng::seed_from_u64(3);
        let (mut sizes, mut replicas_of_row, mut partitions) = (Vec::new(), Vec::new(), Vec::new());
        for index in 0..2000 {
            let (start, most_rows) = (sizes.len(), *[2, 5, 40, 3000].choose(&mut rng).unwrap());
            sizes.extend((0..rng.random_range(1..most_rows)).map(|_| rng.random_range(50..400)));
            replicas_of_row.resize(sizes.len(), index / 50);
            partitions.push((start..sizes.len(), index / 50));
        }
        let requests = pack(partitions.into_iter(), |row| sizes[row]);
        assert!(requests.iter().any(|request| request.len() > 3));
        let mut sent = Vec::new();
        for request in requests {
            let rows: Vec<_> = request.iter().cloned().flatten().collect();
            let limit = if request.len() > 1 { SHARED_BYTES } else { LONE_BYTES + 400 };
            assert!(request.len() <= SHARED_PARTITIONS && rows.iter().map(|&row| sizes[row]).sum::<usize>() <= limit);
            assert!(rows.iter().all(|&row| replicas_of_row[row] == replicas_of_row[rows[0]]));
            sent.extend(rows);
        }
        sent.sort_unstable();
        assert!(sent.into_iter().eq(0..sizes.len()));
    }
}
