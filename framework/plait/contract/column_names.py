"""What tables usually call their columns, written without case, spaces or punctuation."""

import re

TEXT_NAMES = (
    *("text", "texts", "sentence", "review", "comment", "content", "tweet", "message"),
    *("document", "tokens", "words", "文本", "内容", "评论", "句子", "正文"),
)
PAIR_NAMES = (
    *(("text", "textpair"), ("texta", "textb"), ("text1", "text2"), ("1string", "2string")),
    *(("sentence1", "sentence2"), ("sentencea", "sentenceb"), ("question1", "question2")),
    *(("premise", "hypothesis"), ("question", "sentence"), ("句子1", "句子2")),
    ("text", "text2"),
)
SEARCH_NAMES = (("query", "passage"), ("query", "document"))  # pairs too
TARGET_NAMES = ("label", "labels", "target", "标签")
CLASS_NAMES = (
    *TARGET_NAMES,
    *("class", "category", "sentiment", "quality", "goldlabel", "isduplicate"),
    *("类别", "分类", "情感"),
)
NUMBER_NAMES = (*TARGET_NAMES, "score", "rating", "similarity", "value", "分数", "评分")
TAG_NAMES = (*TARGET_NAMES, "tags", "nertags", "ner")
# Of a table with a word in each row. Only a task that tags words knows these.
WORD_NAMES = ("word", "token", "form", "char", "字", "词", "单词")
# A row with one of these in it is a header, whatever the task.
HEADER_NAMES = {*TEXT_NAMES, *CLASS_NAMES, *NUMBER_NAMES, *TAG_NAMES}.union(*PAIR_NAMES)


def simplify(name: str) -> str:
    """A column name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold()) or name.strip()
