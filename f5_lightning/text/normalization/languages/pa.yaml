point: ਦਸ਼ਮਲਵ
