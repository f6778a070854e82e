# Facts about the corpora that their own files lack or get wrong.
vctk:
  # Release 0.80 has audio but no row for this speaker; release 0.92 gives the gender.
  genders: {p280: F}
musdb18hq:
  # The validation songs of the musdb package, all in train/.
  validation:
    - Actions - One Minute Smile
    - Alexander Ross - Goodbye Bolero
    - ANiMAL - Rockshow
    - Clara Berry And Wooldog - Waltz For My Victims
    - Fergessen - Nos Palpitants
    - James May - On The Line
    - Johnny Lokke - Promises & Lies
    - Leaf - Summerghost
    - Meaxic - Take A Step
    - Patrick Talbot - A Reason To Leave
    - Skelpolu - Human Mistakes
    - Traffic Experiment - Sirens
    - Triviul - Angelsaint
    - Young Griffo - Pennies
  # A voice leaks into these songs' `other` stem. Instruments that leak into `drums` change no class.
  voice_in_other:
    - Al James - Schoolboy Facination
    - Enda Reilly - Cur An Long Ag Seol
  # Folders that tracklist.csv names otherwise, beyond punctuation.
  listed_as:
    Patrick Talbot - Set Me Free: Patrick Talbot - Set Free Me
