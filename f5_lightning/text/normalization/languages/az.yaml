corrections: {atmış: altmış, səqsən: səksən, '\bbir yüz': yüz, '^bir min\b': min}
