//! Alternating rounds, and the table that they give.

/// The ratio of ours to the peer's that a row aims for.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

pub(crate) fn header() {
    println!("| Work | Ours | Peer | Ratio (middle half) | Target |\n|---|---|---|---|---|");
}

pub(crate) fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * fraction).round() as usize]
}

pub(crate) fn is_wanted(work: &str) -> bool {
    std::env::var("ROW").map_or(true, |wanted| wanted.split('|').any(|wanted| work.contains(wanted)))
}

/// Prints the medians of `rounds` pairs of measurements, after one pair to warm up.
pub(crate) fn compare(
    work: &str,
    unit: &str,
    target: Target,
    rounds: usize,
    mut ours: impl FnMut() -> f64,
    mut peer: impl FnMut() -> f64,
) {
    if !is_wanted(work) {
        return;
    }
    let mut round = |index: usize| {
        if index.is_multiple_of(2) {
            (ours(), peer())
        } else {
            let peer = peer();
            (ours(), peer)
        }
    };
    let pairs: Vec<(f64, f64)> = (0..=rounds).map(&mut round).collect::<Vec<_>>().split_off(1);
    let [low, ratio, high] =
        [0.25, 0.5, 0.75].map(|fraction| quantile(pairs.iter().map(|(ours, peer)| ours / peer), fraction));
    let verdict = |sign, bound, is_met| format!("{sign} {bound}: {}", if is_met { "met" } else { "**missed**" });
    let target = match target {
        Target::AtMost(bound) => verdict("≤", bound, ratio <= bound),
        Target::AtLeast(bound) => verdict("≥", bound, ratio >= bound),
        Target::None => String::new(),
    };
    let (ours, peer) = (quantile(pairs.iter().map(|pair| pair.0), 0.5), quantile(pairs.iter().map(|pair| pair.1), 0.5));
    println!("| {work} | {ours:.0} {unit} | {peer:.0} {unit} | {ratio:.2} ({low:.2} to {high:.2}) | {target} |");
}
