//! Suggestions for mistyped words.

/// The candidate that `typed` most likely meant, if one is close.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Edit distance is quadratic, and nothing this long is a typo.
    if typed.len() > 1024 {
        return None;
    }
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(distance, candidate)| *distance <= candidate.len().div_ceil(3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The end of an "unknown word" message: the nearest candidate, or else the first few.
pub fn hint(typed: &str, candidates: &[&str]) -> String {
    const LISTED: usize = 20;
    if let Some(candidate) = nearest(typed, candidates.iter().copied()) {
        return format!("did you mean `{candidate}`?");
    }
    if candidates.is_empty() {
        return "there are none".to_owned();
    }
    let more = if candidates.len() > LISTED { ", ..." } else { "" };
    format!("expected one of `{}`{more}", candidates[..candidates.len().min(LISTED)].join("`, `"))
}
