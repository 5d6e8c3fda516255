patterns:
  call: '(?i:\b(?:tel|telefon\w*|fax|notruf|rufnummer|rufe?n?|wählen?)\b)'
  emergency: '110|112'
  counted: '[%$€]|\p{Lu}'
  dative: '(?i:\b(?:am|im|vom|zum|zur|beim|dem|den|des|bis|ab|seit|(?:in|an|auf|bei|mit|nach|von|seit|aus|vor) der|(?:[msd]?ein|ihr|unser|dies|jed)e[mn]|(?:[msd]?ein|ihr)er)) '
  nominative: '(?i:\b(?:der|die|das|[msd]?eine|ihre|unsere|jede)) '
  ordinal: '(\d{1,3})\.(?= (?!<new_sentence>)\p{L})'
  new_sentence: '(?:Der|Die|Das|Eine?|Er|Sie|Es|Ich|Wir|Dann|Danach|Da|Aber|Und|Doch|Im|In|Am|Als|So|Nun)\b'
  feminine: '(?!Junge|Name|Kunde|Auge|Ende|Käse|Gebäude|\w*byte)(?:Person|Nacht|Frau|Stadt|Zahl|\p{Lu}\w+(?:e|ung|heit|keit|ion|schaft))\b'
forms:
  - {say: numbering-year, number: '1[1-9]\d\d', after: '(?! (?:Euro|Dollar|Meter|Kilo\w*|Gramm|Jahren?|Menschen|Personen|Leute|Einwohner|Stück|Seiten)\b)'}
  - {say: cardinal-r, number: '1', before: '(?i:\b(?:in|mit|nach|von|vor|seit|bei)) ', after: ' <feminine>'}
  - {say: cardinal-m, number: '1', before: '(?i:\b(?:in|mit|nach|vor|seit|bei)) ', after: ' (?!Uhr)\p{Lu}'}
  - {say: cardinal-feminine, number: '1', after: ' <feminine>'}
  - {say: cardinal-masculine, number: '1', after: ' \p{Lu}'}
range: '{} bis {}'
fractions: {1/2: ein halb, '*/3': '{1:cardinal-masculine} Drittel', '*/*': '{1:cardinal-masculine} {2:ordinal}l'}
corrections: {'\bein halb (?=Liter|Kilo|Meter)': 'ein halber '}
scales: {
  Mio.: Million/Millionen, Mio: Million/Millionen, Mrd.: Milliarde/Milliarden, Mrd: Milliarde/Milliarden,
  Tsd.: tausend, Million: Million, Millionen: Millionen, Milliarde: Milliarde, Milliarden: Milliarden,
}
currencies: {EUR: [Euro, Cent], USD: [Dollar, Cent], GBP: [Pfund, Penny/Pence], CHF: [Franken, Rappen], JPY: [Yen]}
money: '{whole} {bare}'
unit_signs: {Std.: duration-hour, Min.: duration-minute, Sek.: duration-second, qm: area-square-meter, t: mass-tonne}
word_rules:
  '(?<=\b(?:Kapitel|Band|Teil|Akt|Buch|Phase) )(<roman>)': '{1:value}'
  '(?<=\b(?:Elisabeth|Katharina|Maria|Isabella|Margrethe) )(<roman>)\.': 'die {1:ordinal}'
  '(?=[IVX])(?<=\b(?:von|unter|mit|nach|bei) (?:\p{Lu}\p{Ll}+ ){1,2})(<clear_roman>|[IVX]\b(?!\. \p{Lu}))\.': 'dem {1:ordinal-n}'
  '(?=[IVX])(?<=\b\p{Lu}\p{Ll}+ )(?<!<dative>|<nominative>)(<clear_roman>|[IVX]\b(?!\. \p{Lu}))\.': 'der {1:ordinal}'
  '(?=[IVX])(?<=<dative>|<nominative>)(<roman>)(?=\. )': '{1:value}'
number_rules:
  '(?<=\d),[-–]{1,2}': ''
  '<alone>(<hour>)(?::00|\.00(?= Uhr))<over>(?: Uhr\b)?': '{1:value} Uhr'
  '<alone>(<hour>)(?::|\.(?=\d\d Uhr))(<minute>)<over>(?: Uhr\b)?': '{1:value} Uhr {2:value}'
  '(?<=<dative>)(<day>)\.(0?[1-9]|1[0-2])\.(?!\d)': '{1:ordinal-n} {2:ordinal-n}'
  '(?<=<dative>)(\d{1,3})\. ?(?:[-–]|bis) ?(?=\d+\. )': '{1:ordinal-n} bis '
  '(?<=<dative>)<ordinal>': '{1:ordinal-n}'
  '(?<=(?i:\b(?:der|die|das|[msd]?eine|ihre|unsere|jede)) )<ordinal>': '{1:ordinal}'
  '<alone>(\d{1,3})\.(?= (?:Klasse|Auflage|Liga|Bundesliga|Etage|Runde|Sinfonie)\b)': '{1:ordinal}'
  '<alone>(\d{1,3})\.(?= (?:<month>|Platz|Stock|Geburtstag|Tag|Teil)\b)': '{1:ordinal-r}'
  '<alone>(\d{1,3})\.(?= (?:Jahrhundert|Kapitel|Jh)\b)': '{1:ordinal-s}'
  '<alone>(\d{1,3})\.(?= \p{Ll})': '{1:ordinal-r}'
  '<alone>(1[1-9]\d0|20\d0)er': '{1:numbering-year}er'
  '<alone>(\d{1,4})(er|ern|mal|fach\w*)\b': '{1:cardinal-masculine}{2}'
  '<alone>(\d\d?):(\d)<over>': '{1} zu {2}'
  '§ ?(?=\d)': Paragraf
  '\bS\. ?(?=\d)': Seite
abbreviations: {
  z. B.: zum Beispiel, d. h.: das heißt, u. a.: unter anderem, z. T.: zum Teil, bzw.: beziehungsweise, ca.: circa,
  ggf.: gegebenenfalls, evtl.: eventuell, inkl.: inklusive, vgl.: vergleiche, sog.: sogenannte, Dr.: Doktor,
  Prof.: Professor, Hr.: Herr, Nr.: Nummer, St.: Sankt, Abs.: Absatz, Tel.: Telefon,
}
final_abbreviations: {
  usw.: und so weiter, etc.: et cetera, v. Chr.: vor Christus, n. Chr.: nach Christus, Jh.: Jahrhundert, Str.: Straße,
}
symbols: {'&': und, +: plus, '=': gleich, ×: mal, '%': Prozent, €: Euro}
address: {.: Punkt, '@': at, /: Schrägstrich, '-': Bindestrich, _: Unterstrich}
