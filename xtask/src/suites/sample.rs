//! Seeded samples of a suite's cases.

use anyhow::Result;

/// The cases' indices, in the order in which they are drawn. A case's place depends only on its name
/// and the seed, so a sample is a part of every larger one.
pub fn order<'a>(names: impl Iterator<Item = &'a str>, seed: u64) -> Vec<usize> {
    let rank = |(index, name): (usize, &str)| {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&seed.to_le_bytes()).update(name.as_bytes());
        let rank = hasher.finalize().as_bytes().first_chunk().copied();
        (rank.map(u64::from_le_bytes), index)
    };
    let mut ranks = Vec::from_iter(names.enumerate().map(rank));
    ranks.sort_unstable();
    ranks.into_iter().map(|(_, index)| index).collect()
}

/// Draws from `order` until `size` cases have counted. `run` takes indices in the suite's own order,
/// and gives how many have counted so far: a skipped case does not.
pub fn take(
    mut order: &[usize],
    size: usize,
    mut run: impl FnMut(&[usize]) -> Result<usize>,
) -> Result<()> {
    let mut counted = 0;
    while let Some(drawn) = order.split_off(..order.len().min(size - counted))
        && !drawn.is_empty()
    {
        let mut drawn = drawn.to_vec();
        drawn.sort_unstable();
        counted = run(&drawn)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cases that count in a sample of 100, of which the odd ones are skipped.
    fn sample(size: usize, seed: u64) -> Vec<usize> {
        let names = Vec::from_iter((0..100).map(|index| index.to_string()));
        let mut counted = Vec::new();
        let run = |indices: &[usize]| {
            counted.extend(indices.iter().filter(|&index| index % 2 == 0));
            Ok(counted.len())
        };
        take(&order(names.iter().map(String::as_str), seed), size, run).unwrap();
        counted
    }

    #[test]
    fn a_sample_is_seeded_and_has_its_size_despite_skips() {
        let (small, large) = (sample(10, 0), sample(30, 0));
        assert_eq!([small.len(), large.len()], [10, 30]);
        assert!(small.iter().all(|case| large.contains(case)));
        assert_ne!(small, sample(10, 1));
        assert_eq!(sample(1000, 0).len(), 50);
    }
}
