//! An SVG chart of ratios, as bars on either side of 1 on a logarithmic scale.

const WIDTH: f64 = 420.0;
const ROW: f64 = 16.0;
const TOP: f64 = 32.0;
/// The part of the width that bars can take. Names are to its left, and figures to its right.
const BARS: [f64; 2] = [110.0, 370.0];

pub(super) fn draw(title: &str, ratios: &[(String, f64)]) -> String {
    let logarithms = || ratios.iter().map(|(_, ratio)| ratio.ln());
    let least = logarithms().fold(0.5f64.ln(), f64::min);
    let most = logarithms().fold(2f64.ln(), f64::max);
    let place = |ratio: f64| BARS[0] + (BARS[1] - BARS[0]) * (ratio.ln() - least) / (most - least);
    let (level, bottom) = (place(1.0), TOP + ROW * ratios.len() as f64);

    let mut lines = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12">"#,
            bottom + 24.0
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
        format!(r#"<text x="8" y="18" font-weight="bold">{title}</text>"#),
    ];
    for (row, (name, ratio)) in ratios.iter().enumerate() {
        let (top, end) = (TOP + ROW * row as f64, place(*ratio));
        let (left, length, base) = (end.min(level), (end - level).abs(), top + 10.0);
        let colour = if *ratio <= 1.0 { "#2a7ab9" } else { "#d9822b" };
        lines.extend([
            format!(r#"<text x="8" y="{base}">{name}</text>"#),
            format!(
                r#"<rect x="{left:.1}" y="{top}" width="{length:.1}" height="12" fill="{colour}"/>"#
            ),
            format!(
                r#"<text x="{}" y="{base}" text-anchor="end">{ratio:.2}</text>"#,
                WIDTH - 8.0
            ),
        ]);
    }
    let caption = bottom + 14.0;
    lines.extend([
        format!(
            r#"<path d="M{level:.1} {}V{bottom}" stroke="black"/>"#,
            TOP - 4.0
        ),
        format!(
            r#"<text x="{:.1}" y="{caption}" text-anchor="end">← faster</text>"#,
            level - 6.0
        ),
        format!(
            r#"<text x="{:.1}" y="{caption}">slower →</text>"#,
            level + 6.0
        ),
        "</svg>\n".to_owned(),
    ]);
    lines.join("\n")
}
