//! Guesses what a misspelt word was meant to be.

/// The known word that `word` is probably a misspelling of, if one is near enough.
pub fn closest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let allowed = (word.len() / 4).clamp(1, 3);
    known
        .into_iter()
        .filter(|it| !it.is_empty() && it.len().abs_diff(word.len()) <= allowed)
        .map(|it| (strsim::osa_distance(&word, &it.to_lowercase()), it))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, it)| it)
}
