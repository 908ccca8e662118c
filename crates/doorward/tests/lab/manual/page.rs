//! The Markdown files of the checkout, taken apart.

use std::path::PathBuf;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::prove::words::{checkout, files};

#[derive(Default)]
pub(super) struct Page {
    pub file: PathBuf,
    /// Each with its language.
    pub blocks: Vec<(String, String)>,
    /// Code within a line.
    pub spans: Vec<String>,
    pub links: Vec<String>,
    /// As GitHub makes them from the headings.
    pub anchors: Vec<String>,
}

impl Page {
    pub(super) fn all() -> Vec<Self> {
        let mut pages = Vec::from_iter(files(checkout(), "md").into_iter().map(|(file, text)| Self::read(file, &text)));
        pages.sort_by_key(|page| page.file.clone());
        pages
    }

    fn read(file: PathBuf, text: &str) -> Self {
        let (mut page, mut gathered) = (Self { file, ..Self::default() }, String::new());
        for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language =
                        if let CodeBlockKind::Fenced(language) = kind { language.to_string() } else { String::new() };
                    page.blocks.push((language, String::new()));
                    gathered.clear();
                }
                Event::Start(Tag::Heading { .. }) => gathered.clear(),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string())
                }
                Event::Text(text) => gathered += &text,
                Event::Code(code) => {
                    gathered += &code;
                    page.spans.push(code.to_string());
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.last_mut().unwrap().1 = gathered.clone(),
                Event::End(TagEnd::Heading(_)) => {
                    let kept =
                        gathered.to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "");
                    page.anchors.push(kept.replace(' ', "-"));
                }
                _ => {}
            }
        }
        page
    }

    pub(super) fn blocks_in(&self, languages: &[&str]) -> impl Iterator<Item = &str> {
        self.blocks.iter().filter(|(language, _)| languages.contains(&language.as_str())).map(|(_, text)| text.as_str())
    }
}
