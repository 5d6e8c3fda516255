point: புள்ளி
units: {concentr-percent: சதவீதம்}
